package io.cudapool;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.Cuda;
import io.cudapool.error.CudaDriverException;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.catchThrowable;

/**
 * Staged copies and asynchronous scopes that meet a failure or awkward input.
 */
class TransferFailureTests {

	@Test
	void anUndeclaredCheckedExceptionEndsTheScope() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			IOException failure = new IOException("As Kotlin would throw it");
			ScopeSpec spec = rig.pools.scope().reserve(MIB);
			assertThat(catchThrowable(() -> Rig.get(spec.callAsync((scope) -> sneak(failure))))).cause()
				.isSameAs(failure);
			assertThat(catchThrowable(() -> Rig
				.get(spec.executor((task) -> sneak(failure)).callAsync((scope) -> scope.stream().whenDone())))).cause()
				.isSameAs(failure);
			assertNothingHeld(rig);
		}
	}

	@Test
	void aFailedDownloadLeavesNoCopyReadingMemoryThatWasGivenBack() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			CompletableFuture<byte[]> download;
			try (DeviceBuffer buffer = rig.pool.allocate(16 * MIB)) {
				rig.simulator().failNext("copy", 2, Cuda.ERROR_INVALID_VALUE);
				download = buffer.toByteArrayAsync();
			}
			assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> Rig.get(download));
			rig.pools.run((scope) -> scope.allocate(60 * MIB));
			rig.simulator().runAll();
			assertNothingHeld(rig);
		}
	}

	@ParameterizedTest
	@ValueSource(strings = { "default", "own", "borrowed" })
	void whicheverDriverCallFailsACopyIsRightOrThrowsAndNothingLeaks(String kind) {
		byte[] bytes = randomBytes(5 * MIB + 3);
		try (Rig rig = Rig.simulated(64 * MIB)) {
			CudaStream stream = switch (kind) {
				case "default" -> rig.pool.defaultStream();
				case "own" -> rig.pool.createStream();
				default -> rig.pool.borrowStream(rig.pool.withContext(() -> rig.driver.calls().createStream()));
			};
			int failures = 0;
			try (DeviceBuffer buffer = rig.pool.allocate(stream, bytes.length)) {
				for (int nth = 1; nth < 90; nth += 2) {
					bytes[nth * 50_000]++;
					rig.simulator().failCall(nth, Cuda.ERROR_INVALID_VALUE);
					try {
						buffer.copyFrom(bytes);
						byte[] back = (nth % 4 == 1) ? buffer.toByteArray() : Rig.get(buffer.toByteArrayAsync());
						assertThat(Arrays.mismatch(back, bytes)).isEqualTo(-1);
					}
					catch (CudaDriverException ex) {
						failures++;
					}
					rig.simulator().clearFaults();
					assertThat(rig.pools.pinned().stats().usedBytes()).as("after call %d", nth).isZero();
				}
			}
			assertThat(failures).isPositive();
			assertNothingHeld(rig);
		}
	}

	@Test
	@EnabledForJreRange(minVersion = 22)
	void memoryThatIsConfinedToTheCallingThreadIsCopied() throws Exception {
		byte[] bytes = randomBytes(48 * MIB);
		Class<?> arenas = Class.forName("java.lang.foreign.Arena");
		try (Rig rig = Rig.simulated(64 * MIB);
				AutoCloseable arena = (AutoCloseable) arenas.getMethod("ofConfined").invoke(null);
				DeviceBuffer buffer = rig.pool.allocate(bytes.length)) {
			ByteBuffer confined = (ByteBuffer) Class.forName("java.lang.foreign.MemorySegment")
				.getMethod("asByteBuffer")
				.invoke(arenas.getMethod("allocate", long.class).invoke(arena, bytes.length));
			buffer.copyFrom(bytes).copyTo(confined);
			assertThat(confined.flip().mismatch(ByteBuffer.wrap(bytes))).isEqualTo(-1);
			buffer.zero();
			assertThat(Arrays.mismatch(buffer.copyFrom(confined).toByteArray(), bytes)).isEqualTo(-1);
		}
	}

	private static byte[] randomBytes(long count) {
		byte[] bytes = new byte[(int) count];
		new Random(1).nextBytes(bytes);
		return bytes;
	}

	private static void assertNothingHeld(Rig rig) {
		assertThat(rig.pool.stats().usedBytes() + rig.pools.pinned().stats().usedBytes()).isZero();
		assertThat(rig.pool.engine().streams.scopes()).isZero();
	}

	@SuppressWarnings("unchecked")
	private static <E extends Throwable> CompletableFuture<Void> sneak(Throwable failure) throws E {
		throw (E) failure;
	}

}
