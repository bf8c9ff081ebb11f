package io.cudapool;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * An asynchronous download has the bytes of its place in the stream.
 */
class AsyncDownloadTests {

	@OnBothDrivers
	void laterWritesAreNotSeenAtAnySize(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB).warmUp()) {
			for (long size : new long[] { 4, 4 * MIB, 4 * MIB + 4, 13 * MIB }) {
				overwriteDuringDownload(rig, size, rig.isSimulated());
			}
		}
	}

	@OnBothDrivers
	void withoutPinnedMemoryTheCallStillOnlyQueuesWork(CudaDriver driver) {
		try (Rig rig = withoutPinnedMemory(driver, 64 * MIB).warmUp()) {
			overwriteDuringDownload(rig, 6 * MIB, rig.isSimulated());
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

	@Test
	void laterWritesAreNotSeenWithNoMemoryToSpare() {
		try (Rig rig = withoutPinnedMemory(SimulatedDriver.create(), 6 * MIB)) {
			overwriteDuringDownload(rig, 6 * MIB, false);
		}
	}

	private static Rig withoutPinnedMemory(CudaDriver driver, long limit) {
		return new Rig(driver, Rig.limited(limit), (pools) -> pools.pinnedLimit(MemorySize.of("0")));
	}

	private static void overwriteDuringDownload(Rig rig, long size, boolean stalled) {
		CompletableFuture<byte[]> download;
		try (CudaStream stream = rig.pool.createStream(); DeviceBuffer buffer = rig.pool.allocate(stream, size)) {
			Rig.fill(stream, buffer, 1);
			try (SimulatedDriver.Hold hold = stalled ? rig.hold(stream) : null) {
				Rig.delay(stream, 20);
				download = buffer.toByteArrayAsync();
				Rig.fill(stream, buffer, -7);
			}
			stream.synchronize();
		}
		assertCountsFromOne(Rig.get(download), size);
	}

	private static void assertCountsFromOne(byte[] bytes, long size) {
		ByteBuffer words = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
		assertThat(IntStream.range(0, (int) size / 4).filter((i) -> words.getInt(4 * i) != i + 1).count()).isZero();
	}

}
