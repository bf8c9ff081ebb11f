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
import static org.assertj.core.api.Assertions.assertThatNoException;

/**
 * While a blocking stream is in capture, any use of the legacy default stream ruins the
 * capture.
 */
class BlockingStreamCaptureTests {

	@OnBothDrivers
	void anotherThreadsTrimOrProbeLeavesTheCaptureSound(CudaDriver driver, Allocator allocator) {
		DriverCalls calls = driver.calls();
		try (Rig rig = Rig.of(driver, allocator, 128 * MIB)) {
			rig.pool.allocate(rig.pool.defaultStream(), 64 * MIB).zero().close();
			assertThatNoException().isThrownBy(() -> rig.pool.withContext(() -> {
				long stream = calls.createBlockingStream();
				calls.beginCapture(stream, Cuda.CAPTURE_RELAXED);
				try {
					Rig.inThreads(1, (thread) -> {
						rig.tick(Duration.ofSeconds(1));
						rig.pool.emptyCache();
						rig.pool.blocks();
						rig.tick(Duration.ofSeconds(1));
					});
				}
				finally {
					// This throws if the capture was ruined.
					calls.destroyGraph(calls.endCapture(stream));
					calls.destroyStream(stream);
				}
				return null;
			}));
			rig.pool.emptyCache();
			assertThat(rig.pool.stats().reservedBytes()).isZero();
		}
	}

}
