package io.cudapool.sample;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

import com.jayway.jsonpath.JsonPath;
import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaUnavailableException;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.abort;

class ConcurrentClientsTests {

	private static final int CLIENTS = 16;

	/** One pixel, lines, and sizes on both sides of a thread block's. */
	private static final int[][] EDGE_SIZES = { { 1, 1 }, { 1, 300 }, { 300, 1 }, { 31, 7 }, { 32, 8 }, { 33, 9 } };

	@Test
	void allGetTheRightImageOnTheSimulator() throws Exception {
		blurAndGiveTheMemoryBack("simulated", 200, 3);
	}

	@Test
	@Tag("gpu")
	void allGetTheRightImageOnAGpu() throws Exception {
		try {
			NvidiaDriver.load();
		}
		catch (CudaUnavailableException ex) {
			if (Boolean.getBoolean("cudapool.requireGpu")) {
				throw ex;
			}
			abort(ex.problem());
		}
		blurAndGiveTheMemoryBack("cuda", 1200, 8);
	}

	private void blurAndGiveTheMemoryBack(String driver, int maxSide, int rounds) throws Exception {
		try (ConfigurableApplicationContext application = SpringApplication.run(SampleApplication.class,
				"--server.port=0", "--cuda.pool.driver=" + driver, "--cuda.pool.device-ids=0")) {
			Client client = new Client(application);
			CudaPools pools = application.getBean(CudaPools.class);
			DevicePool pool = pools.pool(0).orElseThrow();
			assertThat(pools.driver().name()).isEqualTo(driver);
			runClients(client, maxSide, rounds);
			assertThat(pool.stats().hits() + pool.stats().misses()).isEqualTo(CLIENTS * rounds);
			assertThat(pool.stats().usedBytes()).isZero();

			long reserved = pool.stats().reservedBytes();
			long freeBefore = pool.withContext(pools.driver().calls()::freeMemory);
			Number released = JsonPath.read(client.control("empty-cache"), "$.releasedBytes");
			long freeAfter = pool.withContext(pools.driver().calls()::freeMemory);
			assertThat(released.longValue()).isPositive().isEqualTo(reserved);
			assertThat(pool.stats().reservedBytes()).isZero();
			assertThat(freeAfter - freeBefore).isGreaterThanOrEqualTo(reserved);
			if (pools.driver() instanceof SimulatedDriver simulator) {
				assertThat(simulator.violations()).isEmpty();
			}
		}
	}

	private void runClients(Client client, int maxSide, int rounds) throws Exception {
		CyclicBarrier together = new CyclicBarrier(CLIENTS);
		List<Callable<Void>> clients = new ArrayList<>();
		for (int i = 0; i < CLIENTS; i++) {
			int seed = i;
			clients.add(() -> {
				Random random = new Random(seed);
				List<Job> jobs = new ArrayList<>();
				if (seed < EDGE_SIZES.length) {
					jobs.add(Job.random(random, EDGE_SIZES[seed][0], EDGE_SIZES[seed][1],
							(seed % 2 == 0) ? Blur.MAX_RADIUS : 1));
				}
				while (jobs.size() < rounds) {
					jobs.add(Job.random(random, 1 + random.nextInt(maxSide), 1 + random.nextInt(maxSide),
							1 + random.nextInt((jobs.size() == 1) ? Blur.MAX_RADIUS : 12)));
				}
				together.await(5, TimeUnit.MINUTES);
				jobs.forEach((job) -> job.check(job.send(client)));
				return null;
			});
		}
		ExecutorService threads = Executors.newFixedThreadPool(CLIENTS);
		try {
			for (Future<Void> outcome : threads.invokeAll(clients)) {
				outcome.get();
			}
		}
		finally {
			threads.shutdownNow();
		}
	}

}
