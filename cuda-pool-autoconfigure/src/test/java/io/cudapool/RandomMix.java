package io.cudapool;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Random;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Function;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.support.Rig;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * Threads that do everything at once to one small pool, while the clock runs. Every call
 * and every future must end, with the right data or with an error that the API names.
 * Unless the pools closed or the device failed on the way, the books must then return to
 * zero, and the whole limit must be there to take.
 */
final class RandomMix implements AutoCloseable {

	/** That many seeds in a row have each ending, with and without failing calls. */
	static final int KINDS = 2 * Ending.values().length;

	/** The first stays, and the second comes and goes. */
	static final List<String> TENANTS = List.of("steady", "passing");

	private static final long LIMIT = 40 * MIB;

	private static final int THREADS = 8;

	private static final int STEPS = 120;

	private static final List<String> FAILING_CALLS = List.of("createPage", "map", "setAccess", "copy", "fill",
			"createStream", "createEvent", "recordEvent");

	private final long seed;

	private final Ending ending;

	private final boolean callsFail;

	private final Rig rig;

	private final DevicePool pool;

	private final Guest guest;

	private final List<Thread> threads = new ArrayList<>();

	private final AtomicInteger steps = new AtomicInteger();

	private final AtomicReferenceArray<Filled> groups = new AtomicReferenceArray<>(6);

	/** Long-lived buffers, which a reclaim hook gives up. */
	private final Queue<DeviceBuffer> cache = new ConcurrentLinkedQueue<>();

	/** What any thread may cancel. */
	private final Queue<CompletableFuture<?>> cancellable = new ConcurrentLinkedQueue<>();

	private final Queue<CompletableFuture<?>> futures = new ConcurrentLinkedQueue<>();

	private final Queue<Throwable> surprises = new ConcurrentLinkedQueue<>();

	private final Map<String, Integer> outcomes = new ConcurrentSkipListMap<>();

	private volatile boolean ended;

	RandomMix(long seed, Function<CudaPools, Guest> guest) {
		this.seed = seed;
		this.ending = Ending.values()[Math.floorMod(seed, KINDS) / 2];
		this.callsFail = seed % 2 != 0;
		this.rig = new Rig(SimulatedDriver.builder().memory(64 * MIB).build(),
				Rig.limited(LIMIT)
					.withAcquireTimeout(Duration.ofSeconds(2))
					.withMaxWaiters(12)
					.withMinFree(MemorySize.of("4MiB"))
					.withTenant(TENANTS.get(0), MemorySize.of("4MiB"), MemorySize.of("24MiB"))
					.withTenant(TENANTS.get(1), MemorySize.ZERO, MemorySize.of("16MiB")),
				(shared) -> shared.spillLimit(MemorySize.of("8MiB")));
		this.pool = this.rig.pool;
		this.guest = guest.apply(this.rig.pools);
		this.rig.pools.addReclaimHook((device, bytes) -> closeCached());
	}

	/** Returns how often each outcome came. */
	Map<String, Integer> run(ThreadFactory factory) {
		Random seeds = new Random(this.seed);
		for (int i = 0; i < THREADS; i++) {
			Random random = new Random(seeds.nextLong());
			this.threads.add(factory.newThread(() -> work(random)));
		}
		this.threads.forEach((thread) -> thread.setDaemon(true));
		this.threads.forEach(Thread::start);
		runClockUntil("the calls end", () -> this.threads.stream().noneMatch(Thread::isAlive));
		runClockUntil("the futures end", () -> this.futures.stream().allMatch(CompletableFuture::isDone));
		if (!this.ended) {
			calmDown();
		}
		this.guest.close();
		if (!this.surprises.isEmpty()) {
			AssertionError failure = new AssertionError(this.surprises.size() + " surprises", this.surprises.remove());
			this.surprises.stream().limit(3).forEach(failure::addSuppressed);
			throw failure;
		}
		assertThat(this.outcomes).containsKey("done");
		runClockUntil("nobody waits",
				() -> this.pool.engine().waiters.count() == 0 && this.pool.stats().waiting() == 0);
		if (!this.ended) {
			checkTheBooks();
		}
		return this.outcomes;
	}

	private void runClockUntil(String what, BooleanSupplier condition) {
		try {
			Rig.until(() -> {
				LockSupport.parkNanos(2_000_000);
				this.rig.tick(Duration.ofMillis(100));
				return condition.getAsBoolean();
			});
		}
		catch (AssertionError ex) {
			AssertionError failure = new AssertionError("Waited in vain until " + what + ": " + this.pool.stats(), ex);
			for (Thread thread : this.threads.stream().filter(Thread::isAlive).toList()) {
				Throwable stack = new Throwable("A thread has not ended");
				stack.setStackTrace(thread.getStackTrace());
				failure.addSuppressed(stack);
			}
			throw failure;
		}
	}

	private void calmDown() {
		this.rig.simulator().clearFaults();
		restoreTheRoom();
		while (!this.cache.isEmpty()) {
			closeCached();
		}
		this.guest.close();
		for (int slot = 0; slot < this.groups.length(); slot++) {
			Filled last = this.groups.get(slot);
			if (last != null) {
				CompletableFuture<?> read = Rig.inThread(() -> {
					try (SpillGroup group = last.group) {
						attempt(last::check);
					}
					return null;
				});
				runClockUntil("a group is read", read::isDone);
				Rig.get(read);
			}
		}
	}

	private void checkTheBooks() {
		runClockUntil("nothing is used",
				() -> this.pool.stats().usedBytes() == 0 && this.rig.pools.pinned().stats().usedBytes() == 0
						&& this.pool.engine().streams.scopes() == 0
						&& this.rig.pools.engine().spilled.usedBytes() == 0);
		assertThat(this.pool.stats().spillGroups()).isEmpty();
		assertThat(this.pool.stats().tenants()).allMatch((tenant) -> tenant.usedBytes() == 0 && tenant.waiting() == 0);
		assertThat(this.pool.engine().waiting.unstarted()).isZero();
		TENANTS.forEach(this.pool::removeTenant);
		// Credit that was never given back shows in no figure, but takes room.
		CompletableFuture<DeviceBuffer> all = this.pool.acquireAsync(this.pool.defaultStream(), LIMIT,
				Duration.ofDays(1));
		runClockUntil("the whole limit is free", all::isDone);
		Rig.get(all).close();
	}

	private void work(Random random) {
		for (int step = 0; step < STEPS; step++) {
			Random own = new Random(random.nextLong());
			attempt(() -> act(own));
			Thread.interrupted();
			if (this.steps.incrementAndGet() == THREADS * STEPS * 3 / 4 && this.ending != Ending.CALM) {
				this.ended = true;
				attempt((this.ending == Ending.SHUTDOWN) ? this.rig.pools::close
						: () -> this.rig.simulator().injectStickyError(0));
			}
		}
	}

	private void act(Random random) {
		switch (random.nextInt(16)) {
			case 0, 1, 2 -> specOf(random).run((scope) -> use(scope, random));
			case 3 -> {
				try (CudaScope scope = specOf(random).open()) {
					use(scope, random);
				}
			}
			case 4, 5 -> callAsync(random);
			case 6 -> follow(allocatorOf(random).acquireAsync(sizeOf(random))).thenAccept(DeviceBuffer::close);
			case 7 -> allocate(random);
			case 8, 9, 10 -> useGroup(random);
			case 11, 12 -> this.guest.act(random);
			case 13 -> {
				CompletableFuture<?> future = this.cancellable.poll();
				while (future != null && !future.cancel(false)) {
					future = this.cancellable.poll();
				}
			}
			case 14 -> this.threads.get(random.nextInt(THREADS)).interrupt();
			default -> disturb(random);
		}
	}

	private ScopeSpec specOf(Random random) {
		ScopeSpec spec = this.rig.pools.scope();
		spec = random.nextBoolean() ? spec.reserve(sizeOf(random)) : spec;
		spec = random.nextBoolean() ? spec.tenant(TENANTS.get(random.nextInt(2))) : spec;
		spec = (random.nextInt(4) == 0) ? spec.timeout(Duration.ofMillis(random.nextInt(3) * 100L)) : spec;
		for (int count = random.nextInt(3); count > 0; count--) {
			Filled filled = anyGroup(random);
			spec = (filled != null) ? spec.using(filled.group) : spec;
		}
		return spec;
	}

	private DeviceAllocator allocatorOf(Random random) {
		return random.nextBoolean() ? this.pool : this.pool.tenant(TENANTS.get(random.nextInt(2)));
	}

	private static long sizeOf(Random random) {
		return 4 + random.nextLong(random.nextBoolean() ? MIB : 14 * MIB);
	}

	private Filled anyGroup(Random random) {
		return this.groups.get(random.nextInt(this.groups.length()));
	}

	/** Holds memory, and asks for more in one of the ways that can deadlock. */
	private void use(CudaScope scope, Random random) {
		int value = random.nextInt();
		DeviceBuffer word = scope.allocate(sizeOf(random)).slice(0, 4);
		Rig.fill(scope.stream(), word, value);
		LockSupport.parkNanos(random.nextInt(1_000_000));
		switch (random.nextInt(6)) {
			case 0, 1 -> scope.allocate(sizeOf(random));
			case 2 -> specOf(random).run((inner) -> use(inner, random));
			case 3 -> useGroup(random);
			case 4 -> this.guest.act(random);
			default -> scope.stream().synchronize();
		}
		assertThat(Rig.word(word)).isEqualTo(value);
	}

	private void callAsync(Random random) {
		int value = random.nextInt(100);
		long size = sizeOf(random);
		Filled other = random.nextBoolean() ? anyGroup(random) : null;
		CompletableFuture<byte[]> result = follow(specOf(random).callAsync((scope) -> {
			DeviceBuffer word = scope.allocate(size).slice(0, 4);
			Rig.fill(scope.stream(), word, value);
			return ((other != null) ? other.word : word).toByteArrayAsync();
		}));
		this.futures.add(result.handle((bytes, failure) -> failure == null
				&& attempt(() -> assertThat(bytes).containsExactly((other != null) ? other.value : value, 0, 0, 0))));
	}

	private <T> CompletableFuture<T> follow(CompletableFuture<T> future) {
		this.cancellable.add(future);
		this.futures.add(future.handle((value, failure) -> failure != null && note(failure)));
		return future;
	}

	private void allocate(Random random) {
		DeviceAllocator allocator = allocatorOf(random);
		switch (random.nextInt(5)) {
			case 0 -> allocator.allocate(sizeOf(random)).close();
			case 1 -> allocator.tryAllocate(sizeOf(random)).ifPresent(DeviceBuffer::close);
			case 2 -> this.cache.add(allocator.acquire(sizeOf(random) / 4).markLongLived());
			case 3 -> closeCached();
			default -> {
				try (CudaStream stream = this.pool.createStream();
						DeviceBuffer buffer = allocator.acquire(stream, sizeOf(random))) {
					Rig.fill(stream, buffer.slice(0, 4), 1);
				}
			}
		}
	}

	private void closeCached() {
		DeviceBuffer buffer = this.cache.poll();
		if (buffer != null) {
			attempt(buffer::close);
		}
	}

	private void useGroup(Random random) {
		int slot = random.nextInt(this.groups.length());
		int action = random.nextInt(8);
		Filled filled = this.groups.get(slot);
		if (filled == null || action == 0) {
			Filled old = this.groups.getAndSet(slot, newGroup(random));
			if (old != null) {
				old.group.close();
			}
		}
		else if (action < 3) {
			filled.group.spill();
		}
		else {
			filled.check();
		}
	}

	private Filled newGroup(Random random) {
		SpillGroup group = allocatorOf(random).createSpillGroup("group-" + random.nextLong());
		try {
			Filled filled = new Filled(group, group.allocate(4 + random.nextLong(3 * MIB)).slice(0, 4),
					1 + random.nextInt(100));
			filled.write();
			long scratch = sizeOf(random);
			switch (random.nextInt(4)) {
				case 0 -> group.markUnchanging();
				case 1 -> group.reloadWith(filled::write);
				case 2 -> group.reloadWith(() -> this.rig.pools.run((scope) -> {
					scope.allocate(scratch);
					filled.write();
				}));
				default -> filled.check();
			}
			return filled;
		}
		catch (RuntimeException ex) {
			try (group) {
				throw ex;
			}
		}
	}

	private void disturb(Random random) {
		switch (random.nextInt(12)) {
			case 0 -> this.pool.setLimit(MemorySize.ofBytes(LIMIT / 4 + random.nextLong(LIMIT / 2)));
			case 1 -> this.rig.simulator().occupy(0, random.nextLong(56 * MIB));
			case 2 -> this.pool.removeTenant(TENANTS.get(1));
			case 3 -> this.pool.setTenant(TENANTS.get(1), MemorySize.ofBytes(random.nextLong(4 * MIB)),
					MemorySize.ofBytes(4 * MIB + random.nextLong(20 * MIB)));
			case 4 -> {
				try {
					this.pool.drain();
				}
				finally {
					this.pool.resume();
				}
			}
			case 5 -> this.pool.spill();
			case 6 -> this.pool.emptyCache();
			case 7, 8, 9 -> {
				if (this.callsFail) {
					this.rig.simulator()
						.failNext(FAILING_CALLS.get(random.nextInt(FAILING_CALLS.size())), random.nextInt(3),
								random.nextBoolean() ? 2 : 999);
				}
			}
			default -> restoreTheRoom();
		}
	}

	private void restoreTheRoom() {
		this.rig.simulator().occupy(0, 0);
		this.pool.setLimit(MemorySize.ofBytes(LIMIT));
		this.pool.setTenant(TENANTS.get(1), MemorySize.ZERO, MemorySize.of("16MiB"));
	}

	private boolean attempt(Runnable action) {
		try {
			action.run();
			this.outcomes.merge("done", 1, Integer::sum);
			return true;
		}
		catch (RuntimeException | Error ex) {
			return note(ex);
		}
	}

	/** Counts a failure, and returns whether the API allows it. */
	private boolean note(Throwable failure) {
		Throwable cause = (failure instanceof CompletionException) ? failure.getCause() : failure;
		this.outcomes.merge((cause instanceof CudaOutOfMemoryException refusal) ? refusal.reason().name()
				: cause.getClass().getSimpleName(), 1, Integer::sum);
		String message = String.valueOf(cause.getMessage());
		boolean allowed = cause instanceof CudaOutOfMemoryException || cause instanceof CancellationException
				|| cause instanceof WaitInterruptedException || cause instanceof DeviceUnavailableException
				|| (cause instanceof CudaDriverException && (this.callsFail || this.ended))
				|| (cause instanceof IllegalArgumentException && message.contains(TENANTS.get(1)))
				|| (cause instanceof IllegalStateException && message.contains("closed"));
		if (!allowed) {
			this.surprises.add(cause);
		}
		return allowed;
	}

	@Override
	public void close() {
		this.rig.close();
	}

	/** A library that takes its memory from the pool. */
	interface Guest {

		Guest NONE = (random) -> Thread.yield();

		void act(Random random);

		default void close() {
		}

	}

	private enum Ending {

		CALM, SHUTDOWN, DEVICE_FAILURE

	}

	/** A group whose first word never changes. */
	private record Filled(SpillGroup group, DeviceBuffer word, int value) {
		void write() {
			this.word.copyFrom(new int[] { this.value });
		}

		void check() {
			assertThat(Rig.word(this.word)).as("%s", this.group).isEqualTo(this.value);
		}

	}

}
