package io.cudapool;

/**
 * Something that holds device memory it can do without, such as a cache of models. It is
 * asked when a request is short of memory, and after a lowered limit or a drain. In a
 * Spring application every bean of this type is registered.
 * <p>
 * A hook runs on a thread of its own with no lock of the pool held, and never twice at
 * once for one device. One that throws is logged, and nobody waits for a call for longer
 * than a second.
 */
@FunctionalInterface
public interface ReclaimHook {

	/**
	 * Closes buffers of the pool, if any can be spared.
	 * @param bytes how much is missing: closing that much, and no more, is enough. If the
	 * free memory then lies in pieces, the hook is asked once more, for the size of the
	 * whole request.
	 */
	void reclaim(DevicePool pool, long bytes);

}
