package io.cudapool.driver.simulated;

import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;

/**
 * One life of a context. A primary context keeps its handle from one life to the next.
 */
final class Context {

	final long handle;

	final Device device;

	final Stream legacy;

	final Map<Thread, Stream> perThread = new WeakHashMap<>();

	/** The live streams that were created to synchronise with the legacy one. */
	final Set<Stream> blocking = new LinkedHashSet<>();

	int retained;

	Context(long handle, Device device, long legacyStreamId) {
		this.handle = handle;
		this.device = device;
		this.legacy = new Stream(legacyStreamId, this);
	}

	/** Whether a stream synchronises with the legacy one. */
	boolean isBlocking(Stream stream) {
		return this.blocking.contains(stream) || this.perThread.containsValue(stream);
	}

}
