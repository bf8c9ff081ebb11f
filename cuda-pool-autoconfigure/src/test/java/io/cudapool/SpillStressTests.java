package io.cudapool;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.Grid;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.spill.Evictions;
import io.cudapool.error.CudaPoolException;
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
 * Several streams use three times as many groups as the pool holds. Each use checks a
 * group's pattern and writes the next, behind slow kernels. The host never waits, so only
 * the pool keeps a group from leaving under them. Asynchronous scopes read unchanging
 * groups beside them, and half of those are cancelled.
 */
class SpillStressTests {

	private static final int STREAMS = 4;

	private static final long LIMIT = 12 * MIB;

	@OnBothDrivers
	void noGroupLeavesWhileQueuedWorkUsesIt(CudaDriver driver) {
		Result result = stress(driver, stepsOn(driver));
		System.out.println(driver.name() + ": " + result);
		assertThat(result.wrongWords()).isZero();
		assertThat(result.restores()).isGreaterThan(20);
	}

	@Test
	void theSimulatorSeesARaceOnceASpillDoesNotWait() {
		SimulatedDriver driver = SimulatedDriver.create();
		assertThat(catchThrowable(() -> stress(hasty(driver), stepsOn(driver)))).isNotNull();
		assertThat(driver.violations()).isNotEmpty();
	}

	@OnGpu
	void theGpuCorruptsPatternsOnceASpillDoesNotWait() throws Exception {
		String output = ChildJvm.run(SpillStressTests.class);
		System.out.println(output);
		assertThat(output).containsPattern("wrongWords=-?[1-9]|error 700");
	}

	/** The test can then fault, which would ruin the other tests' context. */
	public static void main(String[] args) {
		CudaDriver driver = NvidiaDriver.load();
		try {
			System.out.println("With spills that do not wait: " + stress(hasty(driver), stepsOn(driver)));
		}
		catch (CudaPoolException ex) {
			System.out.println("With spills that do not wait: " + ex);
		}
	}

	private static int stepsOn(CudaDriver driver) {
		return (driver instanceof SimulatedDriver) ? 15 : 300;
	}

	/**
	 * Tells whoever chooses the groups that leave, and nobody else, that work is over.
	 */
	private static CudaDriver hasty(CudaDriver driver) {
		return DriverProxy.affirming(driver,
				(call) -> Set.of("isEventComplete", "isStreamIdle").contains(call) && StackWalker.getInstance()
					.walk((frames) -> frames.anyMatch((frame) -> frame.getClassName().equals(Evictions.class.getName())
							&& frame.getMethodName().equals("begin"))));
	}

	private static Result stress(CudaDriver driver, int steps) {
		try (Rig rig = new Rig(driver, Rig.limited(LIMIT).withAcquireTimeout(Duration.ofMinutes(1))).warmUp();
				CudaStream quiet = rig.pool.createStream();
				DeviceBuffer errors = rig.pool.allocate(quiet, 4)) {
			errors.zero().stream().synchronize();
			List<Filled> fixed = IntStream.range(0, 3).mapToObj((i) -> new Filled(quiet, "fixed-" + i, i)).toList();
			fixed.forEach((one) -> one.group.markUnchanging());
			Rig.inThreads(STREAMS, (thread) -> work(rig, new Random(thread), thread, steps, fixed, errors));
			Rig.until(() -> rig.pool.engine().streams.scopes() == 0);
			assertThat(rig.pool.stats().peakReservedBytes()).isLessThanOrEqualTo(LIMIT);
			Result result = new Result(rig.pool.engine().groups.restores().moves(), Rig.word(errors));
			fixed.forEach((one) -> one.group.close());
			Rig.until(rig.pool.engine().groups.evictions::isEmpty);
			assertThat(rig.pools.engine().spilled.usedBytes()).isZero();
			return result;
		}
	}

	private static void work(Rig rig, Random random, int thread, int steps, List<Filled> fixed, DeviceBuffer errors) {
		try (CudaStream stream = rig.pool.createStream()) {
			List<Filled> own = IntStream.range(0, 3)
				.mapToObj((i) -> new Filled(stream, thread + "-" + i, random.nextInt()))
				.toList();
			List<CompletableFuture<?>> scopes = new ArrayList<>();
			for (int step = 0; step < steps; step++) {
				Filled one = own.get(random.nextInt(own.size()));
				spin(stream, random);
				Rig.check(stream, one.data, one.seed, errors);
				spin(stream, random);
				one.seed = random.nextInt();
				Rig.fill(stream, one.data, one.seed);
				if (random.nextInt(3) == 0) {
					scopes.add(inAsyncScope(rig.pools, random, fixed.get(random.nextInt(fixed.size())), errors));
				}
			}
			for (Filled one : own) {
				Rig.check(stream, one.data, one.seed, errors);
				one.group.close();
			}
			scopes.forEach(Rig::get);
			stream.synchronize();
		}
	}

	/** The kernel gets a raw address, so only the scope keeps the group on the card. */
	private static CompletableFuture<?> inAsyncScope(CudaPools pools, Random random, Filled one, DeviceBuffer errors) {
		Random own = new Random(random.nextLong());
		CompletableFuture<Boolean> result = pools.scope().using(one.group).reserve(MIB).callAsync((scope) -> {
			spin(scope.stream(), own);
			scope.launch(Rig.CHECK, Rig.GRID, one.data.address(), one.data.sizeBytes() / 4, one.seed, errors);
			return CompletableFuture.completedFuture(true);
		});
		if (random.nextBoolean()) {
			CompletableFuture.delayedExecutor(random.nextInt(3000), TimeUnit.MICROSECONDS)
				.execute(() -> result.cancel(false));
		}
		return result.handle((done, failure) -> failure instanceof CancellationException || result.join());
	}

	private static void spin(CudaStream stream, Random random) {
		stream.launch(Rig.SPIN, Grid.of(1, 1), (long) random.nextInt(2_000_000));
	}

	private static final class Filled {

		private final SpillGroup group;

		private final DeviceBuffer data;

		private int seed;

		Filled(CudaStream stream, String name, int seed) {
			this.group = stream.pool().createSpillGroup(name);
			this.data = this.group.allocate(stream, 64 << 10);
			this.seed = seed;
			Rig.fill(stream, this.data, seed);
			stream.synchronize();
		}

	}

	private record Result(long restores, int wrongWords) {
	}

}
