package io.cudapool.engine.memory;

import java.util.List;
import java.util.function.LongSupplier;

import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Memory that is on the device only while it is held.
 */
@Internal
public interface Residency {

	/** Keeps the memory resident until {@link #release}, if that needs no wait. */
	boolean tryHold();

	/**
	 * Blocks until some memories, this among them, are resident, and holds them. It holds
	 * none of a device's while it waits for that device.
	 */
	void holdAll(List<Residency> all);

	/** Blocks until the memory is resident, and keeps it so until {@link #release}. */
	default void hold() {
		holdAll(List.of(this));
	}

	/** Ends a hold. The memory still stays until that work has ended. */
	void release(@Nullable Fence work);

	/** Throws if the pool's own writes to it are refused. */
	void requireWritable();

	/**
	 * Says that the memory may have changed, so that no older copy of it is relied on.
	 * The caller holds it.
	 */
	void noteWrite();

	/**
	 * Says that a stream may get more work on the memory, unseen, for as long as a scope
	 * holds it. The caller holds it.
	 * @param stamp gives a stamp for that stream's work so far
	 */
	void follow(Timeline stream, LongSupplier stamp);

}
