package io.cudapool;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;

import io.cudapool.Allocations.Attempt;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.heap.Outcome.Kind;

/**
 * The requests that wait for one device's memory.
 * <p>
 * <i>Holders</i>, scopes that have memory already, go first, because they give it all
 * back once served. The <i>newcomers</i> follow in order of arrival, and none overtakes
 * one that does not fit, so a large request is not starved. Tenants make two exceptions:
 * a request that its own tenant's limit holds up blocks only that tenant, and one within
 * its guarantee is blocked by no other tenant. A request that cannot fit beside the
 * long-lived buffers blocks nobody.
 * <p>
 * While anyone waits, the heap's caching is suspended and every free calls
 * {@link #serve}. A waiter joins <i>before</i> it is tried, so no free can slip between
 * the two unseen. Lock order: this lock, then the heap's. Futures are completed outside
 * it.
 */
final class WaitQueue {

	private final Device device;

	private final ReentrantLock lock = new ReentrantLock();

	private final Set<Waiter> holders = new LinkedHashSet<>();

	private final Set<Waiter> newcomers = new LinkedHashSet<>();

	private final Map<Tenant, Integer> countByTenant = new ConcurrentHashMap<>();

	private final LongAdder waits = new LongAdder();

	private final LongAdder waitedNanos = new LongAdder();

	private volatile int count;

	/** Set for the length of a pass, in which closing a buffer must not start another. */
	private boolean serving;

	WaitQueue(Device device) {
		this.device = device;
	}

	boolean isOccupied() {
		return this.count > 0;
	}

	int count() {
		return this.count;
	}

	int count(Tenant tenant) {
		return this.countByTenant.getOrDefault(tenant, 0);
	}

	long waits() {
		return this.waits.sum();
	}

	long waitedNanos() {
		return this.waitedNanos.sum();
	}

	DeviceBuffer await(Request request, Duration timeout) {
		Waiter waiter = new Waiter(request, null);
		join(waiter);
		try {
			try {
				waiter.future.get(Background.nanos(timeout), TimeUnit.NANOSECONDS);
			}
			catch (TimeoutException ex) {
				expire(waiter);
			}
			return this.device.allocations.watched(waiter.future.get());
		}
		catch (InterruptedException ex) {
			if (!waiter.future.cancel(false) && !waiter.future.isCompletedExceptionally()) {
				waiter.future.join().close();
			}
			Thread.currentThread().interrupt();
			throw new WaitInterruptedException("Interrupted while waiting for " + MemorySize.format(request.bytes())
					+ " on device " + this.device.id() + ".", ex);
		}
		catch (ExecutionException ex) {
			// Made on another thread; the stack that matters is the waiter's.
			RuntimeException failure = (ex.getCause() instanceof RuntimeException cause) ? cause
					: new IllegalStateException(ex);
			failure.setStackTrace(new Throwable().getStackTrace());
			throw failure;
		}
	}

	CompletableFuture<DeviceBuffer> enqueue(Request request, Duration timeout) {
		Waiter waiter = new Waiter(request, new Throwable());
		join(waiter);
		Background background = this.device.shared.background;
		Future<?> timer = background.schedule(() -> expire(waiter), Background.nanos(timeout));
		Background.afterwards(waiter.future, () -> timer.cancel(false));
		return waiter.future;
	}

	private void join(Waiter waiter) {
		this.lock.lock();
		try {
			this.device.requireSound();
			(waiter.holder ? this.holders : this.newcomers).add(waiter);
			count(waiter, 1);
		}
		finally {
			this.lock.unlock();
		}
		Background.afterwards(waiter.future, () -> {
			if (leave(waiter)) {
				serveSoon();
			}
		});
		this.device.hooks.ask(waiter.request, waiter.since);
		serve();
		// Checked last, so that a full queue refuses only what would really have to wait.
		if (this.count > this.device.setup.settings.maxWaiters() && isBeyondBound(waiter)) {
			fail(waiter, this.device.refusals.refuse(waiter.request, Reason.QUEUE_FULL, "")).run();
			serveSoon();
		}
	}

	private boolean isBeyondBound(Waiter waiter) {
		this.lock.lock();
		try {
			return this.count > this.device.setup.settings.maxWaiters() && leave(waiter);
		}
		finally {
			this.lock.unlock();
		}
	}

	private void expire(Waiter waiter) {
		if (leave(waiter)) {
			String when = " after waiting " + TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - waiter.since) + " ms";
			fail(waiter, this.device.refusals.refuse(waiter.request, waiter.reason, when)).run();
			serveSoon();
		}
	}

	/**
	 * Answers whether the waiter was still queued; if not, its future is being settled.
	 */
	private boolean leave(Waiter waiter) {
		this.lock.lock();
		try {
			boolean queued = (waiter.holder ? this.holders : this.newcomers).remove(waiter);
			if (queued) {
				count(waiter, -1);
			}
			return queued;
		}
		finally {
			this.lock.unlock();
		}
	}

	private void count(Waiter waiter, int change) {
		Tenant tenant = waiter.request.tenant();
		if (tenant != null) {
			this.countByTenant.merge(tenant, change, Integer::sum);
		}
		this.count = this.holders.size() + this.newcomers.size();
		if (this.count == Math.max(0, change)) {
			this.device.watchFrees(change);
		}
		if (change < 0) {
			long nanos = System.nanoTime() - waiter.since;
			this.waits.increment();
			this.waitedNanos.add(nanos);
			FlightEvents.waited(this.device, waiter.request.bytes(), nanos);
		}
	}

	void serveSoon() {
		if (isOccupied()) {
			this.device.shared.background.execute(this::serve);
		}
	}

	/** Tries the queue, and asks the hooks again for the first that they could help. */
	void remind() {
		serve();
		firstToHelp((waiter) -> true).ifPresent((waiter) -> this.device.hooks.ask(waiter.request, System.nanoTime()));
	}

	/** Follows a hook's call, which was no answer to those who came after it started. */
	void afterHook(long started) {
		if (isOccupied()) {
			this.device.shared.background.execute(() -> {
				firstToHelp((waiter) -> waiter.since - started > 0)
					.ifPresent((waiter) -> this.device.hooks.ask(waiter.request, waiter.since));
				serve();
			});
		}
	}

	private Optional<Waiter> firstToHelp(Predicate<Waiter> condition) {
		this.lock.lock();
		try {
			return Stream.concat(this.holders.stream(), this.newcomers.stream())
				.filter(condition.and((waiter) -> !waiter.request.isOverTenantLimit()))
				.findFirst();
		}
		finally {
			this.lock.unlock();
		}
	}

	/** Gives memory to the waiters whose turn it is. */
	void serve() {
		List<Runnable> news = new ArrayList<>();
		this.lock.lock();
		try {
			if (!this.serving) {
				this.serving = true;
				try {
					serveInOrder(news);
				}
				finally {
					this.serving = false;
				}
			}
		}
		finally {
			this.lock.unlock();
			news.forEach(Runnable::run);
		}
	}

	private void serveInOrder(List<Runnable> news) {
		boolean quiet = this.device.hooks.isQuiet();
		long frees = this.device.heap.frees();
		boolean blocked = false;
		Set<Tenant> blockedTenants = new HashSet<>();
		for (Set<Waiter> group : List.of(this.holders, this.newcomers)) {
			for (Iterator<Waiter> waiters = group.iterator(); waiters.hasNext();) {
				Waiter waiter = waiters.next();
				Tenant tenant = waiter.request.tenant();
				if (!waiter.holder && tenant == null && blocked) {
					break;
				}
				if (!waiter.holder && tenant != null && (blockedTenants.contains(tenant)
						|| (blocked && !tenant.isWithinGuarantee(waiter.request.size())))) {
					blockedTenants.add(tenant);
				}
				else if (tryToServe(waiter, news)) {
					waiters.remove();
					count(waiter, -1);
				}
				else if (waiter.request.size() <= this.device.heap.capacity() - this.device.holders.longLivedBytes()) {
					blocked |= !waiter.request.isOverTenantLimit();
					blockedTenants.add(tenant);
				}
			}
		}
		Waiter victim = quiet ? Deadlocks.findVictim(this.device, this.holders) : null;
		// A free since the waiters were tried may have made room, and brings another
		// pass.
		if (victim != null && this.device.heap.frees() == frees && leave(victim)) {
			news.add(fail(victim, this.device.refusals.refuse(victim.request, Reason.DEADLOCK, "")));
		}
	}

	private boolean tryToServe(Waiter waiter, List<Runnable> news) {
		try {
			this.device.requireSound();
			Attempt attempt = this.device.allocations.attempt(waiter.request);
			DeviceBuffer buffer = attempt.buffer();
			if (buffer != null) {
				news.add(deliver(waiter, buffer));
				return true;
			}
			if (attempt.outcome().kind() == Kind.PENDING) {
				this.device.reclaimer.settle(attempt.outcome().pending());
			}
			waiter.reason = Refusals.reasonOf(attempt.outcome().kind());
			return false;
		}
		catch (RuntimeException ex) {
			news.add(fail(waiter, ex));
			return true;
		}
	}

	/** Fails the waiters that meet a condition. */
	void failIf(Predicate<Request> condition, Function<Request, RuntimeException> failure) {
		List<Waiter> failed = new ArrayList<>();
		this.lock.lock();
		try {
			failed.addAll(this.holders);
			failed.addAll(this.newcomers);
			failed.removeIf((waiter) -> !condition.test(waiter.request) || !leave(waiter));
		}
		finally {
			this.lock.unlock();
		}
		failed.forEach((waiter) -> fail(waiter, failure.apply(waiter.request)).run());
	}

	private Runnable deliver(Waiter waiter, DeviceBuffer buffer) {
		return notice(waiter, () -> {
			if (waiter.origin != null) {
				this.device.leaks.consider(buffer, waiter.origin);
			}
			if (!waiter.future.complete(buffer)) {
				buffer.close();
			}
		});
	}

	private Runnable fail(Waiter waiter, RuntimeException failure) {
		return notice(waiter, () -> waiter.future.completeExceptionally(failure));
	}

	/** A caller's callbacks must not run inside somebody else's {@code close()}. */
	private Runnable notice(Waiter waiter, Runnable completion) {
		return (waiter.origin == null) ? completion : () -> this.device.shared.background.execute(completion);
	}

}
