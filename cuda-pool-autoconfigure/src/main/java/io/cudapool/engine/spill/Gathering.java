package io.cudapool.engine.spill;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Errand;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Group.State;
import io.cudapool.error.WaitInterruptedException;
import org.jspecify.annotations.Nullable;

/**
 * One request for some groups and perhaps a reservation. It queues for each missing part
 * in turn, keeping its place, and takes them all in one step at the end. It holds no
 * group while it waits, so gatherings cannot deadlock. What it has brought back is kept
 * from younger requests, so the oldest always finishes.
 * <p>
 * Whatever happens calls {@link #advance}, which looks at the present state and does the
 * next thing. Only one thread does that at a time.
 */
final class Gathering {

	final Errand errand;

	/** All that it needs at once. */
	final long total;

	private final Groups groups;

	private final List<Group> wanted;

	private final @Nullable Request reservation;

	private final List<Holding> holdings;

	private final long deadline;

	private final Groups.Use use;

	private final Consumer<@Nullable Span> taker;

	private final CompletableFuture<Boolean> result = new CompletableFuture<>();

	private final Thread asker = Thread.currentThread();

	private final AtomicInteger events = new AtomicInteger();

	/** Set by whoever decides how it ends: the taking, or a cancellation. */
	private final AtomicBoolean decided = new AtomicBoolean();

	private volatile @Nullable Throwable failure;

	/** Its visit to the queue, if any. */
	private @Nullable CompletableFuture<Span> visit;

	/** The group that the visit is for; null for the reservation, or for a turn. */
	private volatile @Nullable Group visitFor;

	Gathering(Groups groups, List<Group> wanted, @Nullable Request reservation, List<Holding> holdings,
			Duration timeout, Groups.Use use, Consumer<@Nullable Span> taker) {
		this.groups = groups;
		this.wanted = wanted;
		this.reservation = reservation;
		this.holdings = holdings;
		this.deadline = System.nanoTime() + Background.nanos(timeout);
		this.use = use;
		this.taker = taker;
		this.errand = groups.supply.startErrand(this::isServedByAnother);
		long reserved = (reservation != null) ? Math.min(reservation.bytes(), 1L << 60) : 0;
		this.total = wanted.stream().mapToLong(Group::size).sum() + reserved;
	}

	CompletableFuture<Boolean> start() {
		this.groups.locked(() -> {
			this.wanted.forEach((group) -> group.wanters.add(this));
			return true;
		});
		Background.afterwards(this.result, this::advance);
		try {
			requirePossible();
		}
		catch (RuntimeException ex) {
			this.failure = ex;
		}
		advance();
		return this.result;
	}

	/** Each account's part must fit its budget, and all of them the pool. */
	private void requirePossible() {
		Supply supply = this.groups.supply;
		Map<Account, Long> parts = new HashMap<>();
		this.wanted.forEach((group) -> parts.merge(group.account, group.size, Long::sum));
		if (this.reservation != null) {
			supply.requirePossible(this.reservation);
			parts.merge(this.reservation.account(), this.reservation.size(), Long::sum);
		}
		parts.forEach((account, bytes) -> supply.requirePossible(supply.room(bytes, account, List.of())));
		if (parts.size() > 1) {
			supply.requireWithinLimit(this.total);
		}
	}

	void await() {
		try {
			start().get();
		}
		catch (InterruptedException ex) {
			Thread.currentThread().interrupt();
			if (this.decided.compareAndSet(false, true)) {
				this.result.cancel(false);
			}
			else if (this.result.handle((done, cause) -> cause == null).join()) {
				// It has everything by now, so the caller goes on, with its flag set.
				return;
			}
			throw new WaitInterruptedException("Interrupted while waiting for " + this.wanted + ".", ex);
		}
		catch (ExecutionException ex) {
			throw Cleanup.unchecked(Objects.requireNonNull(ex.getCause()));
		}
	}

	/** Whether the group that it queues for is getting its room from another request. */
	private boolean isServedByAnother() {
		Group group = this.visitFor;
		return group != null && this.groups.locked(() -> group.state != State.AWAY || group.wanters.stream()
			.anyMatch((other) -> other != this && other.visitFor == group && !other.errand.isWaiting()));
	}

	/** Says that one of its groups has moved or closed, or has failed to come back. */
	void moved(@Nullable Throwable cause) {
		if (cause != null) {
			this.failure = cause;
		}
		advance();
	}

	private void advance() {
		if (this.events.getAndIncrement() == 0) {
			int seen;
			do {
				seen = this.events.get();
				try {
					step();
				}
				catch (RuntimeException | Error ex) {
					this.decided.set(true);
					leave();
					this.result.completeExceptionally(ex);
				}
			}
			while (this.events.addAndGet(-seen) > 0);
		}
	}

	private void step() {
		if (this.result.isDone()) {
			leave();
			return;
		}
		Throwable cause = this.failure;
		if (cause != null) {
			throw Cleanup.unchecked(cause);
		}
		this.wanted.forEach(Group::requireOpen);
		CompletableFuture<Span> current = this.visit;
		Group fetched = this.visitFor;
		if (current != null && !current.isDone() && (fetched == null || fetched.state == State.AWAY)) {
			return;
		}
		if (current != null && !endVisit(current)) {
			return;
		}
		this.groups.supply.refusals().requireSound(this.wanted.get(0).account);
		for (Group group : this.wanted) {
			if (group.state == State.AWAY) {
				fetch(group);
				return;
			}
		}
		if (this.wanted.stream().allMatch((group) -> group.isUsableBy(this.asker))) {
			if (this.reservation != null) {
				visit(this.reservation, null);
			}
			else if (!take(null, false)) {
				takeTurn();
			}
		}
	}

	/**
	 * Queues for no bytes, which puts it behind the waiter that its groups are owed to.
	 */
	private void takeTurn() {
		Group owed = this.groups
			.locked(() -> this.wanted.stream().filter((group) -> group.mustQueue(this.use)).findFirst().orElse(null));
		if (owed != null) {
			visit(this.groups.supply.room(0, owed.account, List.of()), null);
		}
		else {
			advance();
		}
	}

	/** Uses what a visit brought, and returns whether there is more to do. */
	private boolean endVisit(CompletableFuture<Span> ended) {
		Group group = this.visitFor;
		this.visit = null;
		if (ended.cancel(false)) {
			this.visitFor = null;
			return true;
		}
		if (group == null && this.reservation == null) {
			// A turn that did not come in time is no reason to refuse resident groups.
			if (!ended.isCompletedExceptionally()) {
				ended.join().close();
			}
			this.groups.device.requireSound();
			return !take(null, true);
		}
		Span span;
		try {
			span = ended.join();
		}
		catch (CompletionException ex) {
			throw Cleanup.unchecked(Objects.requireNonNull(ex.getCause()));
		}
		if (group != null) {
			this.groups.returns.start(group, span);
			this.visitFor = null;
			return true;
		}
		boolean taken = false;
		try {
			taken = take(span, true);
			return !taken;
		}
		finally {
			if (!taken) {
				span.close();
			}
		}
	}

	private void fetch(Group group) {
		long missing = this.groups.locked(() -> group.size - group.residentBytes());
		if (missing > 0) {
			visit(this.groups.supply.room(missing, group.account, List.of()), group);
		}
		else {
			this.groups.returns.start(group, null);
			advance();
		}
	}

	private void visit(Request request, @Nullable Group group) {
		this.visitFor = group;
		CompletableFuture<Span> started = this.groups.supply.enqueue(request.on(this.errand, this.holdings),
				Math.max(0, this.deadline - System.nanoTime()));
		this.visit = started;
		Background.afterwards(started, this::advance);
	}

	/**
	 * Holds every group and hands all over, and returns false if one has left meanwhile.
	 */
	private boolean take(@Nullable Span reserved, boolean hasQueued) {
		if (!this.groups.tryHold(this.wanted, this.use, this.asker, hasQueued)) {
			return false;
		}
		try {
			if (!this.decided.compareAndSet(false, true)) {
				throw new CancellationException();
			}
			this.taker.accept(reserved);
		}
		catch (RuntimeException | Error ex) {
			this.wanted.forEach((group) -> group.release(null));
			throw ex;
		}
		leave();
		this.result.complete(true);
		return true;
	}

	/** Gives up its place and whatever a visit has brought. */
	private void leave() {
		CompletableFuture<Span> current = this.visit;
		this.visit = null;
		if (current != null && !current.cancel(false) && !current.isCompletedExceptionally()) {
			Log.quietly("Giving back memory that came too late", current.join()::close);
		}
		boolean wasWanting = this.groups
			.locked(() -> this.wanted.stream().filter((group) -> group.wanters.remove(this)).count() > 0);
		if (wasWanting) {
			this.groups.supply.groupIsIdle();
		}
	}

}
