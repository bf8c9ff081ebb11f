package io.cudapool.driver.simulated;

import java.util.Map;
import java.util.WeakHashMap;

/**
 * One life of a context. A primary context keeps its handle from one life to the next.
 */
final class Context {

	final long handle;

	final Device device;

	final Stream legacy;

	final Map<Thread, Stream> perThread = new WeakHashMap<>();

	int retained;

	Context(long handle, Device device, long legacyStreamId) {
		this.handle = handle;
		this.device = device;
		this.legacy = new Stream(legacyStreamId, this);
	}

}
