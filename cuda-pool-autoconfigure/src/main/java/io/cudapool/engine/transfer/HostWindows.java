package io.cudapool.engine.transfer;

import java.nio.ByteBuffer;
import java.util.function.Consumer;

import io.cudapool.error.Internal;

/**
 * Reaches host memory of any size through NIO buffers, each of which ends at 2 GiB.
 */
@Internal
public final class HostWindows {

	/** A multiple of every element's width, so that none is split between two windows. */
	private static final int LARGEST = 1 << 30;

	private static final byte[] ZEROS = new byte[64 << 10];

	private HostWindows() {
	}

	/** Runs an action on the windows that cover a range, in order. */
	public static void forEach(Source source, long offset, long bytes, Consumer<ByteBuffer> action) {
		for (long done = 0; done < bytes; done += LARGEST) {
			action.accept(source.window(offset + done, (int) Math.min(LARGEST, bytes - done)));
		}
	}

	public static void zero(ByteBuffer window) {
		while (window.hasRemaining()) {
			window.put(ZEROS, 0, Math.min(ZEROS.length, window.remaining()));
		}
	}

	/** Memory that can show a part of itself. */
	@FunctionalInterface
	public interface Source {

		ByteBuffer window(long offset, int bytes);

	}

}
