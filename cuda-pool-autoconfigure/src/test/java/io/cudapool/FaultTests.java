package io.cudapool;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.Grid;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.support.Allocator;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.LogCapture;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

class FaultTests {

	private static final int UNKNOWN_ERROR = 999;

	@Test
	void aStickyErrorFailsTheDeviceAndWakesItsWaiters() {
		SimulatedDriver driver = SimulatedDriver.create();
		survive(driver, () -> driver.injectStickyError(0));
	}

	@OnGpu
	void aRealKernelFaultDoesTheSame() throws Exception {
		assertThat(ChildJvm.run(FaultTests.class)).contains("survived");
	}

	public static void main(String[] args) {
		survive(NvidiaDriver.load(), null);
		System.out.println("survived");
	}

	private static void survive(CudaDriver driver, Runnable injection) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			DeviceBuffer held = rig.pool.allocate(40 * MIB);
			rig.pool.allocate(4096).close();
			// None of them can be destroyed after the fault, and the shutdown must end
			// all the same.
			for (int i = 0; i < 32; i++) {
				rig.pool.createStream();
			}
			CompletableFuture<DeviceBuffer> waiter = Rig.inThread(() -> rig.pool.acquire(40 * MIB));
			Rig.until(() -> rig.pool.stats().waiting() == 1);
			assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> rig.pools.run((scope) -> {
				if (injection != null) {
					injection.run();
				}
				else {
					scope.launch(Rig.FAULT, Grid.of(1, 1));
				}
			})).matches(CudaDriverException::isSticky);
			assertThat(rig.pool.state()).isEqualTo(DeviceState.FAILED);
			assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> Rig.get(waiter))
				.withCause(rig.pool.failure().orElseThrow());
			assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> rig.pool.allocate(4096));
			held.close();
			assertThat(rig.pool.emptyCache()).isZero();
		}
	}

	@Test
	void newScopesAndTheTotalsSkipAFailedDevice() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().devices(2).build(), 64 * MIB)) {
			rig.pools.scope().device(0).run((scope) -> scope.upload(new byte[1 << 20]));
			rig.pools.allocate(0, MIB);
			rig.pools.allocate(1, 32 * MIB);
			rig.simulator().injectStickyError(0);
			rig.tick(Duration.ofSeconds(1));
			assertThat(rig.pools.stats().failedDevices()).containsExactly(0);
			assertThat(rig.pools.stats().total().usedBytes()).isEqualTo(32 * MIB);
			assertThat(rig.pools.<byte[]>call((scope) -> scope.upload(new byte[1 << 20]).toByteArray()))
				.hasSize(1 << 20);
		}
	}

	@OnBothDrivers
	void shutdownWakesWaitersLetsWorkEndAndReportsWhatWasOpen(CudaDriver driver) {
		try (LogCapture log = new LogCapture(); Rig rig = Rig.of(driver, 64 * MIB)) {
			DeviceBuffer held = rig.pool.allocate(64 * MIB).label("weights");
			CompletableFuture<DeviceBuffer> waiter = rig.pool.acquireAsync(MIB);
			Rig.delay(held.stream(), 100);
			held.zero();
			rig.pools.close();
			assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> Rig.get(waiter));
			assertThat(log.text()).contains("'weights' 64 MiB", "FaultTests").doesNotContain("failed", "still running");
		}
	}

	@Test
	void aGraphIsDestroyedOnceWhetherItOrItsPoolClosesFirst() {
		int[] destroyed = { 0 };
		try (Rig rig = Rig.of(DriverProxy.filtering(SimulatedDriver.create(), (call) -> {
			destroyed[0] += call.equals("destroyGraph") ? 1 : 0;
			return true;
		}), 64 * MIB)) {
			CudaStream stream = rig.pool.createStream();
			DeviceBuffer buffer = rig.pool.allocate(stream, MIB);
			stream.capture(buffer::zero).close();
			CudaGraph open = stream.capture(buffer::zero);
			assertThat(destroyed[0]).isOne();
			rig.pools.close();
			assertThat(destroyed[0]).isEqualTo(2);
			open.close();
			assertThat(destroyed[0]).isEqualTo(2);
		}
	}

	@Test
	void shutdownGivesUpOnAKernelThatNeverEndsAndUnmapsNothing() {
		try (LogCapture log = new LogCapture();
				Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(64 * MIB),
						(shared) -> shared.shutdownTimeout(Duration.ZERO))) {
			rig.hold(rig.pool.defaultStream());
			rig.pool.allocate(2 * MIB).zero().close();
			rig.pools.close();
			assertThat(log.text()).contains("cuda.pool.shutdown-timeout");
			assertThat(rig.simulator().allocatedBytes(0)).isEqualTo(2 * MIB);
		}
	}

	@Test
	void aFailedDevicesPendingWorkDoesNotBreakTheOthers() {
		try (Rig rig = new Rig(SimulatedDriver.builder().devices(2).build(),
				Rig.limited(64 * MIB).withPeerAccess(1, PeerAccess.READ))) {
			rig.pools.scope().device(0).run((scope) -> scope.upload(new byte[1 << 20]));
			DeviceBuffer doomed = rig.pools.allocate(1, MIB).copyFrom(new byte[1 << 20]);
			PinnedBuffer download = rig.pools.pinned().allocate(4);
			doomed.copyTo(download);
			try (DeviceBuffer shared = rig.pool.allocate(MIB)) {
				doomed.copyFrom(shared);
			}
			rig.simulator().injectStickyError(1);
			assertThat(Rig.word(rig.pool.allocate(64 * MIB).copyFrom(new byte[1 << 20]))).isZero();
			assertThat(rig.pool.state()).isEqualTo(DeviceState.READY);
			assertThatExceptionOfType(CudaDriverException.class).isThrownBy(download::toByteArray);
		}
	}

	@Test
	void pinnedMemoryOutlivesTheDeviceThatFirstNeededIt() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().devices(2).build(), 64 * MIB)) {
			rig.pools.pinned().allocate(MIB).close();
			rig.pool.drain();
			rig.pools.pinned().allocate(MIB).close();
			rig.simulator().injectStickyError(0);
			rig.tick(Duration.ofSeconds(1));
			assertThat(rig.pools.pinned().allocate(1).write(0, new byte[] { 3 }).toByteArray()).containsExactly(3);
			assertThat(rig.pools.pinned().stats().misses()).isEqualTo(2);
		}
	}

	@ParameterizedTest
	@EnumSource
	void aFailedWaitAtShutdownIsNotTakenForFinishedWork(Allocator allocator) {
		try (LogCapture log = new LogCapture();
				Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(64 * MIB).withAllocator(allocator.type()),
						(shared) -> shared.shutdownTimeout(Duration.ZERO))) {
			rig.hold(rig.pool.defaultStream());
			DeviceBuffer buffer = rig.pool.allocate(32 * MIB).zero();
			rig.pools.pinned().allocate(MIB);
			rig.simulator().failNext("synchronizeContext", UNKNOWN_ERROR);
			rig.pools.close();
			buffer.close();
			assertThat(rig.simulator().allocatedBytes(0)).isEqualTo(32 * MIB);
			assertThat(log.text()).contains("1 MiB in open pinned buffers");
		}
	}

}
