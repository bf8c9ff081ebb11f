package io.cudapool.driver.jcuda;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;

import com.sun.jna.Native;
import com.sun.jna.Pointer;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * The native memory that the frequent calls use, which needs no driver.
 */
class NativeMemoryTests {

	@Test
	void scratchIsNeverSharedHoweverMuchIsTaken() {
		List<Scratch> taken = new ArrayList<>();
		try {
			for (int i = 0; i < 2 * Scratch.SHARED_COUNT; i++) {
				taken.add(Scratch.take(sizeOf(i)));
				for (int at = 0; at < sizeOf(i); at += Long.BYTES) {
					taken.get(i).putLong(at, i);
				}
			}
			for (int i = 0; i < taken.size(); i++) {
				assertThat(new Pointer(taken.get(i).address).getLongArray(0, sizeOf(i) / Long.BYTES)).containsOnly(i);
			}
		}
		finally {
			taken.forEach(Scratch::close);
		}
	}

	@Test
	void scratchIsReused() {
		Scratch first = Scratch.take(4);
		first.close();
		try (Scratch second = Scratch.take(4)) {
			assertThat(second).isSameAs(first);
		}
	}

	@Test
	void aWindowCoversExactlyItsRange() {
		long gib = 1L << 30;
		for (long address : new long[] { 4096, gib, 2 * gib - 1, 65 * gib + 5, gib + 7, 0x7F00_1234_5678L }) {
			for (int bytes : new int[] { 1, 4096, 1 << 30, Integer.MAX_VALUE }) {
				ByteBuffer window = HostBuffers.window(address, bytes);
				assertThat(Pointer.nativeValue(Native.getDirectBufferPointer(window))).isEqualTo(address);
				assertThat(window.capacity()).isEqualTo(bytes);
				assertThat(window.order()).isEqualTo(ByteOrder.nativeOrder());
			}
		}
	}

	private static int sizeOf(int number) {
		return Scratch.SHARED_BYTES - Long.BYTES * (number % 3);
	}

}
