package io.cudapool;

import java.time.Duration;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.support.Allocator;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

class CaptureTests {

	@OnBothDrivers
	void aGraphKeepsItsMemoryUntilItIsClosed(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB).warmUp(); CudaStream stream = rig.pool.createStream()) {
			DeviceBuffer scratch = rig.pool.allocate(stream, 4096);
			DeviceBuffer undeclared = rig.pool.allocate(stream, 4096);
			DeviceBuffer result = rig.pool.allocate(4096);
			CudaGraph graph = stream.capture(() -> {
				Rig.fill(stream, scratch, 40);
				stream.launch(Rig.INCREMENT, Rig.GRID, scratch, 1L);
				Rig.check(stream, scratch, 40, result);
				undeclared.close();
			});
			scratch.close();
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(3 * 4096);
			DeviceBuffer other = rig.pool.allocate(stream, 4096).copyFrom(new int[] { 7 });
			result.zero();
			graph.launch();
			graph.launch();
			assertThat(Rig.word(result)).as("one mismatch a launch").isEqualTo(2);
			assertThat(Rig.word(other)).isEqualTo(7);
			graph.close();
			assertThat(rig.pool.stats().usedBytes()).isEqualTo(2 * 4096);
			assertThatIllegalStateException().isThrownBy(graph::launch);
		}
	}

	@OnBothDrivers
	void allocatingDuringACaptureIsRefusedByName(CudaDriver driver, Allocator allocator) {
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB); CudaStream stream = rig.pool.createStream()) {
			DeviceBuffer kept = rig.pool.allocate(stream, 4096);
			rig.pool.allocate(stream, 4096).close();
			assertThatIllegalStateException().isThrownBy(() -> stream.capture(() -> rig.pool.allocate(stream, 4096)))
				.withMessageContaining("capture");
			assertThatIllegalStateException().isThrownBy(() -> stream.capture(kept::toByteArray))
				.withMessageContaining("capture");
			assertThatIllegalStateException().isThrownBy(() -> stream.capture(() -> Rig.get(Rig.inThread(kept::zero))))
				.withMessageContaining("Another thread");
			assertThat(Rig.word(rig.pool.allocate(stream, 4096).zero())).isZero();
		}
	}

	@OnBothDrivers
	void aBorrowedStreamInCaptureIsRefusedByName(CudaDriver driver, Allocator allocator) {
		DriverCalls calls = driver.calls();
		try (Rig rig = Rig.of(driver, allocator, 64 * MIB)) {
			CudaStream stream = rig.pool.borrowStream(rig.pool.withContext(calls::createStream));
			DeviceBuffer buffer = rig.pool.allocate(stream, 4096);
			rig.pool.withContext(() -> {
				calls.beginCapture(stream.handle(), Cuda.CAPTURE_GLOBAL);
				calls.fill(buffer.address(), (byte) 1, 4096, stream.handle());
				assertThatIllegalStateException().isThrownBy(() -> rig.pool.allocate(stream, 4096))
					.withMessageContaining("capture");
				assertThatIllegalStateException().isThrownBy(buffer::close).withMessageContaining("capture");
				long graph = calls.endCapture(stream.handle());
				calls.launchGraph(graph, stream.handle());
				calls.destroyGraph(graph);
				return null;
			});
			assertThat(Rig.word(buffer)).isEqualTo(0x01010101);
			buffer.close();
		}
	}

	@OnBothDrivers
	void aCaptureSurvivesAnotherThreadsMissesTrimsAndStats(CudaDriver driver, Allocator allocator, Capturer capturer) {
		DriverCalls calls = driver.calls();
		try (Rig rig = Rig.of(driver, allocator, 128 * MIB).warmUp(); CudaStream stream = rig.pool.createStream()) {
			DeviceBuffer buffer = rig.pool.allocate(stream, 4096);
			rig.pool.allocate(stream, 20 * MIB).zero().close();
			Runnable disturb = () -> Rig.inThreads(1, (thread) -> {
				rig.pools.run((scope) -> scope.allocateZeroed(90 * MIB));
				rig.pool.allocate(MIB).close();
				rig.pool.blocks();
				assertThat(rig.pool.emptyCache()).isPositive();
				rig.tick(Duration.ofSeconds(1));
				assertThat(rig.pools.stats().total().misses()).isPositive();
			});
			if (capturer == Capturer.POOL) {
				try (CudaGraph graph = stream.capture(() -> {
					Rig.fill(stream, buffer, 0x03030303);
					disturb.run();
				})) {
					graph.launch();
				}
			}
			else {
				rig.pool.withContext(() -> {
					long own = calls.createStream();
					stream.synchronize();
					calls.beginCapture(own, Cuda.CAPTURE_GLOBAL);
					calls.fill(buffer.address(), (byte) 3, 4, own);
					disturb.run();
					long graph = calls.endCapture(own);
					calls.launchGraph(graph, own);
					calls.synchronizeStream(own);
					calls.destroyGraph(graph);
					calls.destroyStream(own);
					return null;
				});
			}
			assertThat(Rig.word(buffer)).isEqualTo(0x03030303);
		}
	}

	enum Capturer {

		POOL, APPLICATION_IN_GLOBAL_MODE

	}

}
