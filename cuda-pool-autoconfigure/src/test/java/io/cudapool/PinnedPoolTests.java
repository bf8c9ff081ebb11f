package io.cudapool;

import java.nio.IntBuffer;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatIndexOutOfBoundsException;

class PinnedPoolTests {

	@OnBothDrivers
	void aBufferClosedDuringItsUploadIsNotOverwritten(CudaDriver driver) {
		try (Rig rig = rig(driver, 2 * MIB).warmUp(); CudaStream stream = rig.pool.createStream()) {
			DeviceBuffer target = rig.pool.allocate(stream, 2 * MIB);
			long address;
			try (PinnedBuffer first = rig.pools.pinned().allocate(2 * MIB).write(0, filled(1))) {
				address = first.address();
				Rig.delay(stream, 100);
				target.copyFrom(first);
			}
			try (PinnedBuffer next = rig.pools.pinned().allocate(2 * MIB).write(0, filled(2))) {
				assertThat(next.address()).isEqualTo(address);
			}
			assertThat(Arrays.equals(target.toByteArray(), filled(1))).isTrue();
		}
	}

	@OnBothDrivers
	void hostAccessWaitsForQueuedCopies(CudaDriver driver) {
		try (Rig rig = rig(driver, 2 * MIB).warmUp(); PinnedBuffer pinned = rig.pools.pinned().allocate(4)) {
			DeviceBuffer buffer = rig.pool.allocate(4);
			pinned.write(0, IntBuffer.wrap(new int[] { 1 }));
			Rig.delay(buffer.stream(), 50);
			buffer.copyFrom(pinned);
			pinned.write(0, new byte[] { 9 });
			Rig.delay(buffer.stream(), 50);
			buffer.stream().launch(Rig.INCREMENT, Rig.GRID, buffer, 1L);
			buffer.copyTo(pinned);
			assertThat(pinned.toByteArray()).containsExactly(2, 0, 0, 0);
			assertThat(pinned.unsafeWindow(0, 4).getInt()).isEqualTo(2);
			assertThatIndexOutOfBoundsException().isThrownBy(() -> pinned.write(1, new byte[4]));
		}
	}

	@OnBothDrivers
	void threeGibibytesWorkToTheLastByte(CudaDriver driver) {
		try (Rig rig = rig(driver, 3 * GIB); PinnedBuffer pinned = rig.pools.pinned().allocate(3 * GIB)) {
			byte[] last = new byte[2];
			pinned.write(3 * GIB - 2, new byte[] { 4, 5 }).write(2 * GIB - 1, new byte[] { 6, 7 });
			pinned.read(2 * GIB - 1, last);
			assertThat(last).containsExactly(6, 7);
			pinned.read(3 * GIB - 2, last);
			assertThat(last).containsExactly(4, 5);
			if (!rig.isSimulated()) {
				assertThat(rig.pool.allocate(3 * GIB).copyFrom(pinned).slice(3 * GIB - 2, 2).toByteArray())
					.containsExactly(4, 5);
			}
		}
	}

	@OnBothDrivers
	void reservesCloseToWhatIsAsked(CudaDriver driver) {
		long bytes = 11 * GIB / 10;
		try (Rig rig = rig(driver, 4 * GIB)) {
			rig.pools.pinned().allocate(bytes).close();
			rig.pools.pinned().allocate(bytes).close();
			MemoryStats stats = rig.pools.pinned().stats();
			assertThat(stats.reservedBytes()).isBetween(bytes, bytes + bytes / 20);
			assertThat(stats.hits()).isOne();
			assertThat(rig.pools.pinned().emptyCache()).isEqualTo(stats.reservedBytes());
		}
	}

	@Test
	void keepsToItsLimitAndNamesTheProperty() {
		try (Rig rig = rig(SimulatedDriver.create(), 8 * MIB)) {
			PinnedBuffer held = rig.pools.pinned().allocate(6 * MIB);
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> rig.pools.pinned().allocate(4 * MIB))
				.withMessageContaining("cuda.pool.pinned.limit");
			assertThat(rig.pools.pinned().tryAllocate(Long.MAX_VALUE)).isEmpty();
			held.close();
			held.close();
			assertThatIllegalStateException().isThrownBy(held::toByteArray);
			assertThat(rig.pools.pinned().allocate(8 * MIB).sizeBytes()).isEqualTo(8 * MIB);
			assertThat(rig.pools.pinned().allocate(0).toByteArray()).isEmpty();
		}
	}

	@Test
	void aCopyInFlightDelaysARequestButNeverRefusesIt() {
		try (Rig rig = rig(SimulatedDriver.create(), 8 * MIB)) {
			PinnedPool pinned = rig.pools.pinned();
			pinned.allocate(6 * MIB).close();
			DeviceBuffer source = rig.pool.allocate(MIB);
			SimulatedDriver.Hold hold = rig.hold(source.stream());
			CompletableFuture<byte[]> download = Rig.inThread(source::toByteArray);
			Rig.until(() -> rig.simulator().callCount("synchronizeEvent") > 0);
			PinnedBuffer held = pinned.allocate(MIB);
			assertThat(pinned.tryAllocate(8 * MIB)).as("what the copy's end would not make room for").isEmpty();
			held.close();
			CompletableFuture<Thread> thread = new CompletableFuture<>();
			CompletableFuture<PinnedBuffer> request = Rig.inThread(() -> {
				thread.complete(Thread.currentThread());
				return pinned.allocate(6 * MIB);
			});
			Thread requester = Rig.get(thread);
			Rig.until(() -> request.isDone() || requester.getState() == Thread.State.WAITING);
			hold.close();
			assertThat(Rig.get(request).sizeBytes()).isEqualTo(6 * MIB);
			assertThat(Rig.get(download)).hasSize(1 << 20);
		}
	}

	private static Rig rig(CudaDriver driver, long pinnedLimit) {
		return new Rig(driver, Rig.limited(4 * GIB), (shared) -> shared.pinnedLimit(MemorySize.ofBytes(pinnedLimit)));
	}

	private static byte[] filled(int value) {
		byte[] bytes = new byte[2 << 20];
		Arrays.fill(bytes, (byte) value);
		return bytes;
	}

}
