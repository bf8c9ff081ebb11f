package io.cudapool.engine;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Grant;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Spillable;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.admission.Waiting;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.memory.Reservation;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.stream.CompletionCallbacks;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * One piece of GPU work: a stream on loan, and the spans that are closed when it ends.
 */
@Internal
public final class Scope {

	/** The place of its stream among those that are lent. */
	public final int place;

	public final DeviceStream stream;

	final Account account;

	final Style style;

	volatile Scopes.@Nullable OfThread with;

	/** Told of its waits. Set before the scope is handed to anyone. */
	public @Nullable Observed observed;

	private final Scopes scopes;

	private final @Nullable String label;

	private final Duration timeout;

	/** Guarded by the monitor, like the next. */
	private List<Span> spans = new ArrayList<>(4);

	private int nextPruning = 64;

	/** Of its stream when it ended. */
	private long stamp;

	volatile boolean closed;

	/** Whether an error of the device has been counted for it. */
	private volatile boolean failed;

	/** The spill groups that it holds resident. Set under the monitor. */
	volatile List<Group> groups = List.of();

	private volatile @Nullable Reservation reservation;

	Scope(Scopes scopes, int place, DeviceStream stream, Account account, @Nullable String label, Duration timeout,
			Style style) {
		this.scopes = scopes;
		this.place = place;
		this.stream = stream;
		this.account = account;
		this.label = label;
		this.timeout = timeout;
		this.style = style;
	}

	/** Throws once the scope has ended, and notes the thread that uses it. */
	public void use() {
		requireOpen();
		this.scopes.adopt(this);
	}

	/**
	 * Takes a reservation and holds spill groups until the scope ends, all in one step.
	 * @param bytes the reservation, or 0 for none
	 * @param watch shown the reservation's block
	 */
	public void prepare(List<Group> wanted, long bytes, Consumer<Span> watch) {
		Waiting waiting = this.scopes.allocations.waiting;
		long start = waiting.now();
		Request request = checked(bytes);
		if (this.scopes.groups.tryHold(wanted, Spillable.Use.SCOPE)) {
			// Nobody else has the scope yet, and its opener closes it if this throws.
			this.groups = wanted;
			if (bytes == 0
					|| reserve(this.scopes.allocations.tryInTurn(request, Background.nanos(this.timeout)), watch)) {
				return;
			}
			releaseGroups();
		}
		Ticket ticket = ticketOf(wanted, request, start).holding(this.scopes.holdings(this)).observedBy(this.observed);
		try (Grant grant = waiting.await(ticket)) {
			take(grant, wanted, bytes, watch);
		}
	}

	/** As {@link #prepare}, without blocking. */
	public CompletableFuture<?> prepareAsync(List<Group> wanted, long bytes, Consumer<Span> watch) {
		Waiting waiting = this.scopes.allocations.waiting;
		return waiting.enqueue(ticketOf(wanted, checked(bytes), waiting.now()), false, this.scopes.workers,
				(grant) -> take(grant, wanted, bytes, watch));
	}

	private Request checked(long bytes) {
		Request request = new Request(this.stream, bytes, this.account);
		this.scopes.allocations.refusals.check(request, true);
		return request;
	}

	private Ticket ticketOf(List<Group> wanted, Request request, long start) {
		return ((request.bytes() > 0) ? Ticket.block(request).using(wanted, Spillable.Use.SCOPE)
				: Ticket.groups(wanted, Spillable.Use.SCOPE))
			.within(start, Background.nanos(this.timeout));
	}

	private boolean take(Grant grant, List<Group> wanted, long bytes, Consumer<Span> watch) {
		reserve((bytes > 0) ? grant.block() : null, watch);
		synchronized (this) {
			requireOpen();
			this.groups = wanted;
		}
		grant.handOverGroups();
		return true;
	}

	/** Makes a block the reservation, and returns whether there was one. */
	private boolean reserve(@Nullable Span whole, Consumer<Span> watch) {
		if (whole != null) {
			this.reservation = new Reservation(own(whole, this.label));
			watch.accept(whole);
		}
		return whole != null;
	}

	/** A part of the reservation, if there is one with room. */
	public @Nullable Span takeReserved(long bytes) {
		Reservation reserved = this.reservation;
		Span part = (reserved != null) ? reserved.take(bytes) : null;
		if (part == null) {
			return null;
		}
		own(part, null);
		return this.scopes.allocations.blocks.zeroAlways ? zeroed(part) : part;
	}

	/**
	 * Queues the zeroing of a span that the scope has just taken, unless that was done.
	 */
	public Span zeroed(Span span) {
		if (span.size() > 0 && !span.has(Span.ZEROED)) {
			try (StreamWork work = new StreamWork(this.stream)) {
				work.zero(span);
			}
		}
		return span.with(Span.ZEROED);
	}

	/** A plain hit, which needs no leak watch; or null. */
	public @Nullable Span takePlain(long bytes) {
		Allocations allocations = this.scopes.allocations;
		Span span = (this.account.isRemoved() || allocations.waiting.isOccupied()) ? null
				: allocations.blocks.takePlainSpan(this.stream, bytes, this.account, true);
		return (span != null) ? own(span, this.label) : null;
	}

	public Span acquire(long bytes) {
		return own(this.scopes.allocations.acquire(new Request(this.stream, bytes, this.account),
				(this.style == Style.ASYNCHRONOUS) ? Duration.ZERO : this.timeout, true,
				() -> this.scopes.holdings(this), this.observed), this.label);
	}

	/** Gives up one open span, and returns whether it was the scope's. */
	public synchronized boolean disown(Span wanted) {
		return !wanted.isClosed() && this.spans
			.removeIf((span) -> span.block() == wanted.block() && span.generation() == wanted.generation());
	}

	/** Makes a span the scope's to close, or closes it and throws. */
	private Span own(Span span, @Nullable String name) {
		try {
			if (name != null && span.size() > 0) {
				span.label(name);
			}
			synchronized (this) {
				requireOpen();
				if (this.spans.size() >= this.nextPruning) {
					this.spans.removeIf(Span::isClosed);
					this.nextPruning = 64 + 2 * this.spans.size();
				}
				this.spans.add(span);
			}
			return span;
		}
		catch (RuntimeException | Error ex) {
			span.takeBack();
			throw ex;
		}
	}

	/** The pool's bytes that the scope holds, less those counted as long-lived. */
	public synchronized long heldBytes() {
		long held = 0;
		for (Span span : this.spans) {
			held += span.shortLivedBytes();
		}
		return held;
	}

	private void requireOpen() {
		if (this.closed) {
			throw new IllegalStateException("The scope has ended. Use it only inside the call that opened it.");
		}
	}

	/** Closes the spans, waits for the queued work and gives the stream back. */
	public void close() {
		List<Span> open = end();
		if (open != null) {
			finish(open, true);
		}
	}

	private void finish(List<Span> open, boolean waits) {
		try {
			Cleanup cleanup = new Cleanup();
			for (int i = open.size() - 1; i >= 0; i--) {
				cleanup.attempt(open.get(i)::close);
			}
			Reservation reserved = this.reservation;
			if (reserved != null) {
				cleanup.attempt(reserved::end);
			}
			cleanup.finish();
			if (waits && !this.stream.device.isClosed()) {
				try (StreamWork work = new StreamWork(this.stream)) {
					work.stream.timeline.settle();
				}
			}
		}
		finally {
			releaseGroups();
			this.scopes.streams.giveBack(this.place);
			// Only now can the pages that its work used be unmapped.
			this.scopes.frees.freed();
		}
	}

	/** Counts the first error of the device that the scope meets. */
	public void noteFailure(@Nullable Throwable failure) {
		if (failure != null && !this.failed && this.scopes.allocations.refusals.countError(this.account, failure)) {
			this.failed = true;
		}
	}

	/** Ends the observation of a scope that no call or stage will end. */
	public void closedByUser(@Nullable Throwable failure) {
		if (this.observed != null && this.style == Style.OPEN) {
			this.observed.end(failure);
		}
	}

	/**
	 * Closes the spans once the queued work has ended, with no thread waiting for that.
	 * @param worked whether anything may have been queued
	 */
	CompletableFuture<?> closeAsync(boolean worked) {
		List<Span> open = end();
		CompletableFuture<?> idle = (worked && open != null) ? whenIdle() : CompletableFuture.completedFuture(true);
		return (open != null) ? idle.whenComplete((ignored, fault) -> finish(open, false)) : idle;
	}

	private CompletableFuture<?> whenIdle() {
		CompletableFuture<Boolean> idle = new CompletableFuture<>();
		try (StreamWork work = new StreamWork(this.stream)) {
			if (work.stream.timeline.isIdle()) {
				idle.complete(true);
			}
			else {
				this.scopes.completionCallbacks.after(this.stream,
						(fault) -> CompletionCallbacks.complete(idle, fault, () -> true));
			}
		}
		catch (RuntimeException | Error ex) {
			idle.completeExceptionally(ex);
		}
		return idle;
	}

	/**
	 * Refuses further use, and returns the spans; or null if it had ended.
	 */
	private @Nullable List<Span> end() {
		List<Span> open;
		synchronized (this) {
			if (this.closed) {
				return null;
			}
			this.closed = true;
			this.stamp = this.stream.timeline.stamp();
			open = this.spans;
			this.spans = Collections.emptyList();
		}
		this.scopes.forget(this);
		return open;
	}

	private void releaseGroups() {
		List<Group> held = this.groups;
		this.groups = List.of();
		// They stay for its work, in case waiting for that failed.
		for (int i = 0; i < held.size(); i++) {
			Group group = held.get(i);
			Log.quietly("Letting go of a spill group", () -> group.releaseAfterScope(this.stream.timeline, this.stamp));
		}
	}

	/** Who ends a scope. */
	public enum Style {

		/** The call that opened it, before its thread goes on. */
		CONFINED,
		/** Its user, on any thread. */
		OPEN,
		/**
		 * The pool, when its stage completes. It belongs to no thread, and never waits on
		 * one.
		 */
		ASYNCHRONOUS

	}

}
