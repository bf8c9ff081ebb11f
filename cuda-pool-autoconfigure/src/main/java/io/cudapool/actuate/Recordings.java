package io.cudapool.actuate;

import java.io.IOException;
import java.io.OutputStreamWriter;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

import io.cudapool.DevicePool;
import io.cudapool.trace.AllocationRecorder;

import org.springframework.util.FastByteArrayOutputStream;

/**
 * Each pool's one recorder, and the files that it writes.
 */
final class Recordings {

	private final Map<DevicePool, AllocationRecorder> recorders = new ConcurrentHashMap<>();

	private final Set<DevicePool> recorded = ConcurrentHashMap.newKeySet();

	AllocationRecorder of(DevicePool pool) {
		return this.recorders.computeIfAbsent(pool, AllocationRecorder::new);
	}

	void record(DevicePool pool, int events) {
		of(pool).record(events);
		if (events > 0) {
			this.recorded.add(pool);
		}
	}

	/** Whether there is a stopped recording's log, which the next recording replaces. */
	boolean hasStoppedLog(DevicePool pool) {
		return this.recorded.contains(pool) && of(pool).capacity() == 0;
	}

	FastByteArrayOutputStream log(DevicePool pool) {
		FastByteArrayOutputStream out = new FastByteArrayOutputStream();
		try {
			of(pool).writeLog(new OutputStreamWriter(out, StandardCharsets.UTF_8));
			return out;
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

	FastByteArrayOutputStream snapshot(DevicePool pool) {
		FastByteArrayOutputStream out = new FastByteArrayOutputStream();
		try {
			of(pool).writeSnapshot(out);
			return out;
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

}
