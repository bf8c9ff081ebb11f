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
import io.cudapool.engine.admission.Need;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Spillable;
import io.cudapool.engine.admission.Waiting;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.memory.Reservation;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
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

	private volatile boolean closed;

	/** Whether an error of the device has been counted for it. */
	private volatile boolean failed;

	/** The spill groups that it holds resident. Set under the monitor. */
	private volatile List<Group> groups = List.of();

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
		if (this.closed) {
			throw ended();
		}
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
			boolean taken = false;
			try {
				Span whole = (bytes > 0) ? this.scopes.allocations.tryInTurn(request, Background.nanos(this.timeout))
						: null;
				taken = (bytes == 0 || whole != null) && take(wanted, whole, watch);
			}
			finally {
				if (!taken) {
					wanted.forEach((group) -> group.release(null));
				}
			}
			if (taken) {
				return;
			}
		}
		Need need = needOf(wanted, request, start).holding(this.scopes.holdings(this)).observedBy(this.observed);
		try (Grant grant = waiting.await(need)) {
			take(grant, wanted, bytes, watch);
		}
	}

	/** As {@link #prepare}, without blocking. */
	public CompletableFuture<?> prepareAsync(List<Group> wanted, long bytes, Consumer<Span> watch) {
		Waiting waiting = this.scopes.allocations.waiting;
		return waiting.enqueue(needOf(wanted, checked(bytes), waiting.now()), false, this.scopes.workers,
				(grant) -> take(grant, wanted, bytes, watch));
	}

	private Request checked(long bytes) {
		Request request = new Request(this.stream, bytes, this.account);
		this.scopes.allocations.refusals.check(request, true);
		return request;
	}

	private Need needOf(List<Group> wanted, Request request, long start) {
		return ((request.bytes() > 0) ? Need.block(request).using(wanted, Spillable.Use.SCOPE)
				: Need.groups(wanted, Spillable.Use.SCOPE))
			.within(start, Background.nanos(this.timeout));
	}

	private boolean take(Grant grant, List<Group> wanted, long bytes, Consumer<Span> watch) {
		take(wanted, (bytes > 0) ? grant.block() : null, watch);
		grant.handOverGroups();
		return true;
	}

	private boolean take(List<Group> wanted, @Nullable Span whole, Consumer<Span> watch) {
		if (whole != null) {
			this.reservation = new Reservation(labelled(own(whole)));
			watch.accept(whole);
		}
		synchronized (this) {
			if (this.closed) {
				throw ended();
			}
			this.groups = wanted;
		}
		return true;
	}

	List<Group> groups() {
		return this.groups;
	}

	/** A part of the reservation, if there is one with room. */
	public @Nullable Span takeReserved(long bytes) {
		Reservation reserved = this.reservation;
		Span part = (reserved != null) ? reserved.take(bytes) : null;
		if (part == null) {
			return null;
		}
		own(part);
		return this.scopes.zeroAlways ? zeroed(part) : part;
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
		Block block = this.account.isRemoved() ? null
				: this.scopes.allocations.takePlainInTurn(this.stream, bytes, this.account);
		if (block == null) {
			return null;
		}
		long generation = block.generation();
		try {
			return labelled(own(this.scopes.releases.open(this.stream, block, bytes, 0)));
		}
		catch (OutOfMemoryError ex) {
			this.scopes.releases.takeBack(this.stream, block, generation);
			throw ex;
		}
	}

	public Span acquire(long bytes) {
		Span span = this.scopes.allocations.acquire(new Request(this.stream, bytes, this.account),
				(this.style == Style.ASYNCHRONOUS) ? Duration.ZERO : this.timeout, true,
				() -> this.scopes.holdings(this), this.observed);
		try {
			return labelled(own(span));
		}
		catch (OutOfMemoryError ex) {
			this.scopes.releases.takeBack(this.stream, span.block(), span.generation());
			throw ex;
		}
	}

	/** Gives up one open span, and returns whether it was the scope's. */
	public synchronized boolean disown(Span wanted) {
		return !wanted.isClosed() && this.spans
			.removeIf((span) -> span.block() == wanted.block() && span.generation() == wanted.generation());
	}

	private Span labelled(Span span) {
		if (this.label != null && span.size() > 0) {
			span.label(this.label);
		}
		return span;
	}

	private Span own(Span span) {
		synchronized (this) {
			if (!this.closed) {
				if (this.spans.size() >= this.nextPruning) {
					this.spans.removeIf(Span::isClosed);
					this.nextPruning = 64 + 2 * this.spans.size();
				}
				this.spans.add(span);
				return span;
			}
		}
		span.close();
		throw ended();
	}

	/** The pool's bytes that the scope holds, less those counted as long-lived. */
	public synchronized long heldBytes() {
		long held = 0;
		for (Span span : this.spans) {
			held += span.shortLivedBytes();
		}
		return held;
	}

	boolean isClosed() {
		return this.closed;
	}

	private static IllegalStateException ended() {
		return new IllegalStateException("The scope has ended. Use it only inside the call that opened it.");
	}

	boolean isConfined() {
		return this.style == Style.CONFINED;
	}

	/** Closes the spans, waits for the queued work and gives the stream back. */
	public void close() {
		List<Span> open = end();
		if (open != null) {
			try {
				closeSpans(open);
				if (!this.stream.device.isClosed()) {
					try (StreamWork work = new StreamWork(this.stream)) {
						work.stream.timeline.settle();
					}
				}
			}
			finally {
				giveBack();
			}
		}
	}

	/** Newest first. */
	private void closeSpans(List<Span> open) {
		Cleanup cleanup = new Cleanup();
		for (int i = open.size() - 1; i >= 0; i--) {
			cleanup.attempt(open.get(i)::close);
		}
		Reservation reserved = this.reservation;
		if (reserved != null) {
			cleanup.attempt(reserved::end);
		}
		cleanup.finish();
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
	 * @param afterwards given the failure, if there was one
	 */
	void closeAsync(boolean worked, Consumer<@Nullable Throwable> afterwards) {
		List<Span> open = end();
		Consumer<@Nullable Throwable> finish = (fault) -> {
			Throwable failure = fault;
			try {
				if (open != null) {
					try {
						closeSpans(open);
					}
					finally {
						giveBack();
					}
				}
			}
			catch (RuntimeException | Error ex) {
				failure = (failure != null) ? failure : ex;
			}
			afterwards.accept(failure);
		};
		Throwable fault = null;
		if (worked && open != null) {
			try (StreamWork work = new StreamWork(this.stream)) {
				if (!work.stream.timeline.isIdle()) {
					this.scopes.completionCallbacks.after(this.stream, finish::accept);
					return;
				}
			}
			catch (RuntimeException | Error ex) {
				fault = ex;
			}
		}
		finish.accept(fault);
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

	private void giveBack() {
		List<Group> held = this.groups;
		this.groups = List.of();
		if (!held.isEmpty()) {
			// Its work has ended, unless waiting for that failed.
			held.forEach((group) -> Log.quietly("Letting go of a spill group",
					() -> group.releaseAfterScope(this.stream.timeline, this.stamp)));
		}
		this.scopes.streams.giveBack(this.place);
		// Only now can the pages that its work used be unmapped.
		this.scopes.frees.freed();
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
