package io.cudapool.support;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.IntConsumer;
import java.util.function.UnaryOperator;

import io.cudapool.BlockInfo;
import io.cudapool.CudaKernel;
import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceMemory;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;
import io.cudapool.Internals;
import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.Grid;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.admission.WaitingRequests;
import io.cudapool.engine.base.Log;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Pools on every device of a driver, with a clock that the test moves. Closing it checks
 * the heap's invariants and, on the simulator, that nothing of the driver's is left.
 */
public final class Rig implements AutoCloseable {

	public static final long MIB = 1L << 20;

	public static final long GIB = 1L << 30;

	public static final CudaKernel SPIN = CudaKernel.fromPtx(TestKernels.PTX, "spin").withTwin(TestKernels.SPIN);

	public static final CudaKernel FILL = CudaKernel.fromPtx(TestKernels.PTX, "fill").withTwin(TestKernels.FILL);

	public static final CudaKernel CHECK = CudaKernel.fromPtx(TestKernels.PTX, "check").withTwin(TestKernels.CHECK);

	public static final CudaKernel INCREMENT = CudaKernel.fromPtx(TestKernels.PTX, "increment")
		.withTwin(TestKernels.INCREMENT);

	public static final CudaKernel FAULT = CudaKernel.fromPtx(TestKernels.PTX, "fault").withTwin(TestKernels.FAULT);

	public static final Grid GRID = Grid.of(64, 256);

	private static final Duration GRACE = Duration.ofMillis(250);

	public final CudaDriver driver;

	public final CudaPools pools;

	/** Device 0's. */
	public final DevicePool pool;

	private final AtomicLong clock = new AtomicLong();

	private final AtomicBoolean ticking = new AtomicBoolean();

	private final List<SimulatedDriver.Hold> holds = new ArrayList<>();

	public Rig(CudaDriver driver, PoolSettings settings) {
		this(driver, settings, UnaryOperator.identity());
	}

	public Rig(CudaDriver driver, PoolSettings settings, UnaryOperator<CudaPools.Builder> shared) {
		this.driver = driver;
		this.pools = Internals.manualClock(shared.apply(CudaPools.builder(driver)), this.clock::get).build();
		this.pools.visibleDevices().forEach((device) -> this.pools.addDevice(device.id(), settings));
		this.pool = this.pools.pool(0).orElseThrow();
	}

	public static Rig of(CudaDriver driver, long limit) {
		return new Rig(driver, limited(limit));
	}

	public static Rig of(CudaDriver driver, Allocator allocator, long limit) {
		return new Rig(driver, limited(limit).withAllocator(allocator.type()));
	}

	public static Rig simulated(long limit) {
		return of(SimulatedDriver.create(), limit);
	}

	public static PoolSettings limited(long limit) {
		return PoolSettings.defaults().withLimit(limit);
	}

	public SimulatedDriver simulator() {
		return (SimulatedDriver) this.driver;
	}

	public boolean isSimulated() {
		return this.driver instanceof SimulatedDriver;
	}

	/** Moves the clock on, and does the chores, unless another thread is at them. */
	public void tick(Duration time) {
		this.clock.addAndGet(time.toNanos());
		if (this.ticking.compareAndSet(false, true)) {
			this.pools.pools().forEach((one) -> Log.quietly("Housekeeping", Internals.engine(one).housekeeping));
			this.ticking.set(false);
		}
	}

	/**
	 * Runs a call that must time out, and gives its value or throws its exception. Each
	 * time that one of its requests waits, the clock moves on by the timeout, and by at
	 * least the grace that pending frees get.
	 */
	public <T> T timingOut(Duration timeout, Callable<T> call) {
		Set<Object> seen = new HashSet<>(waitingRequests());
		CompletableFuture<T> result = inThread(call);
		until(() -> {
			if (seen.addAll(waitingRequests())) {
				tick((timeout.compareTo(GRACE) > 0) ? timeout : GRACE);
			}
			return result.isDone();
		});
		return get(result);
	}

	private List<?> waitingRequests() {
		return this.pools.pools()
			.stream()
			.flatMap((one) -> WaitingRequests.of(Internals.engine(one).waiters).stream())
			.toList();
	}

	/** Keeps a stream busy: for this long on a GPU, until waited for on the simulator. */
	public static void delay(CudaStream stream, long millis) {
		stream.launch(SPIN, Grid.of(1, 1), TimeUnit.MILLISECONDS.toNanos(millis));
	}

	/**
	 * Has the driver load the kernels, which it does on first launch and only once the
	 * device is idle. Tests that need one stream to overtake another call this first.
	 */
	public Rig warmUp() {
		this.pools.run((scope) -> {
			DeviceMemory word = scope.allocateZeroed(256);
			delay(scope.stream(), 0);
			fill(scope.stream(), word, 0);
			check(scope.stream(), word, 0, word);
			scope.launch(INCREMENT, GRID, word, 1L);
		});
		this.pools.emptyCache();
		this.pools.resetStats();
		return this;
	}

	/** Stalls a simulated stream until the hold, or the rig, is closed. */
	public SimulatedDriver.Hold hold(CudaStream stream) {
		SimulatedDriver.Hold hold = stream.pool().withContext(() -> simulator().hold(stream.handle()));
		this.holds.add(hold);
		return hold;
	}

	/**
	 * Closes memory that a stalled stream uses, and fails that stream's device meanwhile.
	 */
	public <T extends DeviceMemory & AutoCloseable> void closeWhileAUserFails(T memory, CudaStream user) {
		hold(user);
		fill(user, memory, 1);
		CompletableFuture<Boolean> closing = inThread(() -> {
			memory.close();
			return true;
		});
		until(() -> simulator().callCount("synchronizeEvent") > 0);
		simulator().injectStickyError(user.pool().id());
		get(closing);
	}

	public static void fill(CudaStream stream, DeviceMemory memory, int seed) {
		stream.launch(FILL, GRID, memory, memory.sizeBytes() / 4, seed);
	}

	public static void check(CudaStream stream, DeviceMemory memory, int seed, DeviceMemory errors) {
		stream.launch(CHECK, GRID, memory, memory.sizeBytes() / 4, seed, errors);
	}

	/** The first word of some memory. */
	public static int word(DeviceMemory memory) {
		int[] word = new int[1];
		memory.asBuffer().copyTo(word);
		return word[0];
	}

	/** Runs a task on a new thread. */
	public static <T> CompletableFuture<T> inThread(Callable<T> task) {
		CompletableFuture<T> result = new CompletableFuture<>();
		Thread thread = new Thread(() -> {
			try {
				result.complete(task.call());
			}
			catch (Throwable ex) {
				result.completeExceptionally(ex);
			}
		});
		thread.setDaemon(true);
		thread.start();
		return result;
	}

	/** Runs a task on that many threads at once, each given its number. */
	public static void inThreads(int count, IntConsumer task) {
		List<CompletableFuture<?>> all = new ArrayList<>();
		for (int i = 0; i < count; i++) {
			int number = i;
			all.add(inThread(() -> {
				task.accept(number);
				return null;
			}));
		}
		get(CompletableFuture.allOf(all.toArray(CompletableFuture[]::new)));
	}

	/** A future's value, or its own exception. Gives up on one that hangs. */
	public static <T> T get(CompletableFuture<T> future) {
		try {
			return future.copy().orTimeout(2, TimeUnit.MINUTES).join();
		}
		catch (CompletionException ex) {
			if (ex.getCause() instanceof Error error) {
				throw error;
			}
			throw (ex.getCause() instanceof RuntimeException cause) ? cause : ex;
		}
	}

	/** Waits for something that another thread is about to bring about. */
	public static void until(BooleanSupplier condition) {
		long start = System.nanoTime();
		while (!condition.getAsBoolean()) {
			assertThat(System.nanoTime() - start).as("the wait for a condition").isLessThan(60_000_000_000L);
			LockSupport.parkNanos(200_000);
		}
	}

	/** Checks that the blocks do not overlap, and that they add up to the stats. */
	public static void assertConsistent(DevicePool pool) {
		long end = 0;
		long used = 0;
		long all = 0;
		for (BlockInfo block : pool.blocks()) {
			assertThat(block.address() >= end && block.address() % 256 == 0 && block.sizeBytes() > 0)
				.as("%s after %s", block, end)
				.isTrue();
			end = block.address() + block.sizeBytes();
			used += (block.state() == BlockInfo.State.USED) ? block.sizeBytes() : 0;
			all += block.sizeBytes();
		}
		assertThat(pool.stats().usedBytes()).as("used bytes").isEqualTo(used);
		assertThat(pool.stats().reservedBytes()).as("reserved bytes").isGreaterThanOrEqualTo(all);
	}

	@Override
	public void close() {
		this.holds.forEach(SimulatedDriver.Hold::close);
		boolean sound = this.pools.pools().stream().noneMatch((one) -> one.failure().isPresent());
		boolean open = this.pool.state() != DeviceState.CLOSED;
		try {
			if (sound && open) {
				this.pools.pools().forEach(Rig::assertConsistent);
			}
		}
		finally {
			this.pools.close();
		}
		if (this.driver instanceof SimulatedDriver simulator) {
			assertThat(simulator.violations()).isEmpty();
			if (sound && open) {
				this.pools.pools().forEach((one) -> assertThat(simulator.allocatedBytes(one.id())).isZero());
				assertThat(simulator.pinnedBytes() + simulator.managedBytes()).isZero();
				assertThat(simulator.liveEvents()).isZero();
			}
		}
	}

}
