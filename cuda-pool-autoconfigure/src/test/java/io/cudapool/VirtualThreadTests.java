package io.cudapool;

import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.api.condition.JRE;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

@Tag("virtual-threads")
@EnabledForJreRange(min = JRE.JAVA_21)
class VirtualThreadTests {

	private static final int THREADS = 10_000;

	@OnBothDrivers
	void tenThousandWaitOnAFullPoolAndSomeSleepInTheirScopes(CudaDriver driver) throws Exception {
		DriverCalls calls = driver.calls();
		ExecutorService threads = (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor")
			.invoke(null);
		try (Rig rig = new Rig(driver, Rig.limited(16 * MIB).withAcquireTimeout(Duration.ofMinutes(2)))) {
			long context = rig.pool.withContext(calls::currentContext);
			DeviceBuffer everything = rig.pool.allocate(16 * MIB);
			int platformThreads = ManagementFactory.getThreadMXBean().getThreadCount();
			List<CompletableFuture<Integer>> results = IntStream.range(0, THREADS)
				.mapToObj((number) -> CompletableFuture.supplyAsync(() -> rig.pools.call((scope) -> {
					DeviceBuffer word = scope.allocate(MIB).slice(0, 4).copyFrom(new int[] { number });
					if (number % 20 == 0) {
						LockSupport.parkNanos(1_000_000);
						assertThat(rig.pool.withContext(() -> {
							LockSupport.parkNanos(100_000);
							return calls.currentContext();
						})).isEqualTo(context);
					}
					scope.launch(Rig.INCREMENT, Rig.GRID, word, 1L);
					assertThat(calls.currentContext()).as("a carrier's context").isZero();
					return Rig.word(word);
				}), threads))
				.toList();
			Rig.until(() -> rig.pool.stats().waiting() == THREADS);
			assertThat(Rig.get(CompletableFuture.supplyAsync(() -> "a carrier is free", threads))).isNotNull();
			assertThat(ManagementFactory.getThreadMXBean().getThreadCount()).isLessThan(platformThreads + 100);
			everything.close();
			assertThat(results.stream().map(Rig::get).toList())
				.isEqualTo(IntStream.rangeClosed(1, THREADS).boxed().toList());
			assertThat(rig.pool.stats().usedBytes()).isZero();
			if (rig.isSimulated()) {
				assertThat(rig.simulator().liveStreams()).isLessThanOrEqualTo(256 + 1);
				assertThat(rig.simulator().liveEvents()).isLessThan(1000);
			}
		}
		finally {
			threads.shutdown();
		}
	}

}
