package io.cudapool;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.Grid;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaPoolException;
import io.cudapool.support.Allocator;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

/**
 * Several streams share a tight pool. Every buffer is filled with a pattern of its own
 * behind a slow kernel, and a check of it is queued before it is closed. The host never
 * waits, so only the pool's ordering keeps the patterns intact. Asynchronous scopes do
 * the same beside them, and half of those are cancelled.
 */
class StreamStressTests {

	private static final int STREAMS = 4;

	@OnBothDrivers
	void noBufferIsOverwrittenWhileQueuedWorkUsesIt(CudaDriver driver, Allocator allocator) {
		Result result = stress(driver, allocator, true);
		System.out.println(driver.name() + " " + allocator + ": " + result);
		assertThat(result.wrongWords()).isZero();
		assertThat(result.buffers()).isGreaterThan(100);
		if (allocator == Allocator.PAGED) {
			assertThat(result.pageMoves()).isGreaterThan(10);
		}
	}

	@Test
	void theSimulatorSeesARaceOnceTheEventWaitsAreTakenOut() {
		SimulatedDriver driver = SimulatedDriver.create();
		assertThat(catchThrowable(() -> stress(driver, Allocator.PAGED, false))).isNotNull();
		assertThat(driver.violations()).isNotEmpty();
	}

	@OnGpu
	void theGpuCorruptsPatternsOnceTheEventWaitsAreTakenOut() throws Exception {
		String output = ChildJvm.run(StreamStressTests.class);
		System.out.println(output);
		assertThat(output).containsPattern("SEGMENTED.*wrongWords=[1-9]")
			.containsPattern("PAGED.*(wrongWords=[1-9]|error 700)");
	}

	/**
	 * Without its waits the test can fault, which would ruin the other tests' context.
	 */
	public static void main(String[] args) {
		for (Allocator allocator : List.of(Allocator.SEGMENTED, Allocator.PAGED)) {
			try {
				System.out
					.println(allocator + " without event waits: " + stress(NvidiaDriver.load(), allocator, false));
			}
			catch (CudaPoolException ex) {
				System.out.println(allocator + " without event waits: " + ex);
			}
		}
	}

	private static Result stress(CudaDriver driver, Allocator allocator, boolean eventWaits) {
		AtomicLong moves = new AtomicLong();
		CudaDriver watched = DriverProxy.filtering(driver, (call) -> {
			moves.addAndGet(call.equals("map") ? 1 : call.equals("createPage") ? -1 : 0);
			return eventWaits || !call.equals("waitForEvent");
		});
		int steps = (driver instanceof SimulatedDriver) ? 60 : 1000;
		try (Rig rig = Rig.of(watched, allocator, 64 * MIB).warmUp(); DeviceBuffer errors = rig.pool.allocate(4)) {
			errors.zero().stream().synchronize();
			List<CudaStream> streams = new ArrayList<>();
			for (int i = 0; i < STREAMS; i++) {
				streams.add(rig.pool.createStream());
			}
			AtomicInteger patterns = new AtomicInteger();
			// Without the waits a declared use would go wrong by itself; reuse is what is
			// to show.
			Rig.inThreads(STREAMS, (thread) -> work(rig.pools, streams, thread, steps, eventWaits, patterns, errors));
			streams.forEach(CudaStream::synchronize);
			Rig.until(() -> rig.pool.engine().streams.scopes() == 0);
			assertThat(rig.pool.stats().peakReservedBytes()).isLessThanOrEqualTo(64 * MIB);
			return new Result(patterns.get(), moves.get(), Rig.word(errors));
		}
	}

	private static void work(CudaPools pools, List<CudaStream> streams, int thread, int steps, boolean share,
			AtomicInteger patterns, DeviceBuffer errors) {
		Random random = new Random(thread);
		CudaStream home = streams.get(thread);
		List<Filled> live = new ArrayList<>();
		List<CompletableFuture<?>> scopes = new ArrayList<>();
		for (int step = 0; step < steps || !live.isEmpty(); step++) {
			long bytes = 4L * (1 + random.nextInt(1 << ((random.nextInt(3) == 0) ? 14 : 21)));
			DeviceBuffer buffer = (step < steps) ? home.pool().tryAllocate(home, bytes).orElse(null) : null;
			if (buffer != null) {
				Filled filled = new Filled(buffer, patterns.incrementAndGet() * 0x01000193);
				spin(home, random);
				Rig.fill(home, buffer, filled.seed);
				live.add(filled);
			}
			if (share && step < steps && random.nextInt(4) == 0) {
				scopes.add(inAsyncScope(pools, random, bytes, patterns.incrementAndGet() * 0x01000193, errors));
			}
			if (!live.isEmpty() && (buffer == null || live.size() > 3)) {
				Filled done = live.remove(random.nextInt(live.size()));
				CudaStream reader = (share && random.nextInt(4) == 0) ? streams.get(random.nextInt(STREAMS)) : home;
				spin(reader, random);
				Rig.check(reader, done.buffer, done.seed, errors);
				done.buffer.close();
			}
		}
		scopes.forEach(Rig::get);
	}

	private static CompletableFuture<?> inAsyncScope(CudaPools pools, Random random, long bytes, int seed,
			DeviceBuffer errors) {
		Random own = new Random(random.nextLong());
		CompletableFuture<byte[]> result = pools.scope()
			.reserve(bytes)
			.timeout(Duration.ofMinutes(1))
			.callAsync((scope) -> {
				DeviceBuffer buffer = scope.allocate(bytes);
				spin(scope.stream(), own);
				Rig.fill(scope.stream(), buffer, seed);
				spin(scope.stream(), own);
				Rig.check(scope.stream(), buffer, seed, errors);
				return buffer.slice(0, 4).toByteArrayAsync();
			});
		if (random.nextBoolean()) {
			CompletableFuture.delayedExecutor(random.nextInt(3000), TimeUnit.MICROSECONDS)
				.execute(() -> result.cancel(false));
		}
		return result.handle((first, failure) -> (failure instanceof CancellationException) ? null
				: assertThat(ByteBuffer.wrap(result.join()).order(ByteOrder.LITTLE_ENDIAN).getInt()).isEqualTo(seed));
	}

	private static void spin(CudaStream stream, Random random) {
		stream.launch(Rig.SPIN, Grid.of(1, 1), (long) random.nextInt(1_000_000));
	}

	private record Filled(DeviceBuffer buffer, int seed) {
	}

	private record Result(int buffers, long pageMoves, int wrongWords) {
	}

}
