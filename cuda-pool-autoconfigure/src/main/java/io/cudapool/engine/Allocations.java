package io.cudapool.engine;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Attempt;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Refusals;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Waiting;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Checks;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * The path of a request: its stream's cache, the heap's ready blocks, new or moved
 * memory, and last the waiting.
 */
@Internal
public final class Allocations {

	private final Lifecycle device;

	private final Blocks blocks;

	private final GrowthPause pause;

	private final Waiting waiting;

	final Refusals refusals;

	Allocations(Lifecycle device, Blocks blocks, GrowthPause pause, Waiting waiting, Refusals refusals) {
		this.device = device;
		this.blocks = blocks;

		this.pause = pause;
		this.waiting = waiting;
		this.refusals = refusals;
	}

	/** Whether a stream may have a block of its own again, just as it is. */
	public boolean allowsReuseAsIs() {
		return this.blocks.allowsReuseAsIs();
	}

	/**
	 * A hit that needs no check, zeroing or leak watch; or null, and then one of the
	 * methods below must follow.
	 */
	public @Nullable Block takePlain(DeviceStream stream, long bytes, Account account) {
		return this.blocks.takePlain(stream, bytes, account);
	}

	/**
	 * As {@link #takePlain}, for a guest's block, which the leak detector never sees.
	 */
	public @Nullable Block takeUnwatched(DeviceStream stream, long bytes, Account account) {
		return this.blocks.takeUnwatched(stream, bytes, account);
	}

	/** As {@link #takePlain}, for a request that may not pass those that wait. */
	public @Nullable Block takePlainInTurn(DeviceStream stream, long bytes, Account account) {
		return this.waiting.isOccupied() ? null : takePlain(stream, bytes, account);
	}

	/** Allocates without queueing. */
	public Span allocate(DeviceStream stream, long bytes, Account account) {
		Request request = new Request(stream, bytes, account, List.of());
		check(request, false);
		Span span = takeReady(request);
		if (span != null) {
			return span;
		}
		this.pause.before(request, Long.MAX_VALUE);
		Attempt attempt = this.blocks.attempt(request);
		return (attempt.span() != null) ? attempt.span() : this.waiting.pass(request, attempt.outcome());
	}

	/**
	 * Allocates, queueing while memory is short.
	 * @param admitted whether it is part of work that a drain lets finish
	 * @param holdings what stays in use if it has to wait
	 * @param observed told of the wait, if there is one
	 */
	Span acquire(DeviceStream stream, long bytes, Account account, Duration timeout, boolean admitted,
			Supplier<List<Holding>> holdings, @Nullable Observed observed) {
		long start = System.nanoTime();
		Request request = new Request(stream, bytes, account, List.of());
		check(request, admitted);
		Span span = takeInTurn(request, Background.nanos(timeout));
		if (span != null) {
			return span;
		}
		try {
			return this.waiting.await(new Request(stream, bytes, account, holdings.get()), start,
					Background.nanos(timeout));
		}
		finally {
			if (observed != null) {
				observed.waitedSince(start);
			}
		}
	}

	/** Allocates without blocking. {@code wrapper} makes the future's value. */
	public <T> CompletableFuture<T> acquireAsync(DeviceStream stream, long bytes, Account account, Duration timeout,
			Function<Span, T> wrapper) {
		Request request = new Request(stream, bytes, account, List.of());
		check(request, false);
		Span span = (bytes == 0 || !this.waiting.isOccupied()) ? this.blocks.takeCached(request) : null;
		if (span == null) {
			return this.waiting.enqueue(request, Background.nanos(timeout), wrapper);
		}
		try {
			return CompletableFuture.completedFuture(wrapper.apply(span));
		}
		catch (OutOfMemoryError ex) {
			span.releases().takeBack(stream, span.block(), span.generation());
			throw ex;
		}
	}

	/** For admitted work: a block if nobody waits and it fits now; or null. */
	@Nullable Span tryInTurn(DeviceStream stream, long bytes, Account account) {
		Request request = new Request(stream, bytes, account, List.of());
		check(request, true);
		return takeInTurn(request, 0);
	}

	private @Nullable Span takeInTurn(Request request, long mostPauseNanos) {
		Span span = (request.bytes() == 0 || !this.waiting.isOccupied()) ? takeReady(request) : null;
		if (span != null || this.waiting.isOccupied()) {
			return span;
		}
		this.pause.before(request, mostPauseNanos);
		return this.waiting.isOccupied() ? null : this.blocks.attempt(request).span();
	}

	private @Nullable Span takeReady(Request request) {
		Span span = this.blocks.takeCached(request);
		return (span != null) ? span : this.blocks.takeReady(request);
	}

	/** Refuses what no amount of reclaiming or waiting could grant. */
	void check(Request request, boolean admitted) {
		Checks.requireNotNegative(request.bytes());
		DeviceStream stream = request.stream();
		if (stream.device != this.device) {
			throw new IllegalArgumentException(
					stream + " is not a stream of this pool, of device " + this.device.id() + ". Use stream.pool().");
		}
		if (admitted) {
			this.refusals.requireSound(request.account());
		}
		else {
			this.refusals.requireUsable(request.account());
		}
		stream.requireOpen();
		if (this.refusals.isImpossible(request)) {
			throw this.refusals.impossible(request, "");
		}
		if (request.bytes() > 0 && stream.loan != null) {
			stream.loan.requireUsable();
		}
	}

}
