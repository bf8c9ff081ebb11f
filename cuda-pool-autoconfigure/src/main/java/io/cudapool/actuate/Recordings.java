package io.cudapool.actuate;

import java.io.IOException;
import java.io.OutputStreamWriter;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

import io.cudapool.DevicePool;
import io.cudapool.trace.AllocationRecorder;

import org.springframework.util.FastByteArrayOutputStream;

/**
 * Each pool's one recorder, and the files that it writes.
 */
final class Recordings {

	private final Map<DevicePool, AllocationRecorder> recorders = new ConcurrentHashMap<>();

	AllocationRecorder of(DevicePool pool) {
		return this.recorders.computeIfAbsent(pool, AllocationRecorder::new);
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
