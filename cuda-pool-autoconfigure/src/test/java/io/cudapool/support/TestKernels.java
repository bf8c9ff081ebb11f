package io.cudapool.support;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;

import io.cudapool.driver.KernelTwin;
import io.cudapool.driver.KernelTwin.Launch;

/**
 * The kernels that tests launch, and their twins. Any grid does the whole job. A word is
 * four bytes.
 */
public final class TestKernels {

	/** The module that holds every kernel, made from {@code test-kernels.cu}. */
	public static final String PTX = readPtx();

	/** {@code spin(long nanos)} keeps its stream busy. The twin does nothing. */
	public static final KernelTwin SPIN = (launch) -> {
	};

	/** {@code fill(ptr, long words, int seed)} sets word i to seed + i. */
	public static final KernelTwin FILL = TestKernels::fill;

	/**
	 * {@code check(ptr, long words, int seed, ptr errors)} adds the number of words that
	 * are not seed + i to the {@code int} at errors.
	 */
	public static final KernelTwin CHECK = TestKernels::check;

	/** {@code increment(ptr, long words)} adds one to each word. */
	public static final KernelTwin INCREMENT = TestKernels::increment;

	/**
	 * {@code fault()} stores to an illegal address. On a GPU that ruins the process, so
	 * launch it there only in a JVM of its own.
	 */
	public static final KernelTwin FAULT = (launch) -> launch.write(256, words(1));

	private static final int CHUNK_WORDS = 1 << 18;

	private TestKernels() {
	}

	private static void fill(Launch launch) {
		int seed = launch.intArgument(2);
		forEachChunk(launch, (address, first, count) -> {
			ByteBuffer data = words(count);
			for (int i = 0; i < count; i++) {
				data.putInt(4 * i, seed + (int) first + i);
			}
			launch.write(address, data);
		});
	}

	private static void check(Launch launch) {
		int seed = launch.intArgument(2);
		long errors = launch.longArgument(3);
		forEachChunk(launch, (address, first, count) -> {
			ByteBuffer data = launch.read(address, 4 * count);
			int mismatches = 0;
			for (int i = 0; i < count; i++) {
				mismatches += (data.getInt(4 * i) != seed + (int) first + i) ? 1 : 0;
			}
			// Like the kernel, a clean check leaves the counter untouched, so streams can
			// share one.
			if (mismatches > 0) {
				launch.write(errors, words(1).putInt(0, launch.read(errors, 4).getInt(0) + mismatches));
			}
		});
	}

	private static void increment(Launch launch) {
		forEachChunk(launch, (address, first, count) -> {
			ByteBuffer data = launch.read(address, 4 * count);
			for (int i = 0; i < count; i++) {
				data.putInt(4 * i, data.getInt(4 * i) + 1);
			}
			launch.write(address, data);
		});
	}

	private static void forEachChunk(Launch launch, Chunk chunk) {
		long words = launch.longArgument(1);
		for (long first = 0; first < words; first += CHUNK_WORDS) {
			chunk.process(launch.longArgument(0) + 4 * first, first, (int) Math.min(CHUNK_WORDS, words - first));
		}
	}

	private static ByteBuffer words(int count) {
		return ByteBuffer.allocate(4 * count).order(ByteOrder.LITTLE_ENDIAN);
	}

	private static String readPtx() {
		try (InputStream in = TestKernels.class.getResourceAsStream("test-kernels.ptx")) {
			return new String(in.readAllBytes(), StandardCharsets.US_ASCII);
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

	private interface Chunk {

		void process(long address, long firstWord, int words);

	}

}
