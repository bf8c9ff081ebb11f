package io.cudapool.engine;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Function;
import java.util.function.Supplier;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Need;
import io.cudapool.engine.admission.Refusals;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Waiting;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * The path of a request for one block: its stream's cache, the heap's ready blocks, new
 * or moved memory, and last a ticket.
 */
@Internal
public final class Allocations {

	private final Blocks blocks;

	private final GrowthPause pause;

	final Waiting waiting;

	final Refusals refusals;

	private final Executor callbacks;

	Allocations(Blocks blocks, GrowthPause pause, Waiting waiting, Refusals refusals, Executor callbacks) {
		this.blocks = blocks;
		this.pause = pause;
		this.waiting = waiting;
		this.refusals = refusals;
		this.callbacks = callbacks;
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

	/** As {@link #takePlain}, for a request that may not pass those that wait. */
	public @Nullable Block takePlainInTurn(DeviceStream stream, long bytes, Account account) {
		return this.waiting.isOccupied() ? null : takePlain(stream, bytes, account);
	}

	/** Allocates without queueing. */
	public Span allocate(DeviceStream stream, long bytes, Account account) {
		Request request = new Request(stream, bytes, account);
		this.refusals.check(request, false);
		Span span = tryTake(request, Long.MAX_VALUE);
		return (span != null) ? span
				: this.waiting
					.await(Need.block(request).withoutQueueing().within(this.waiting.now(), this.waiting.patienceNanos))
					.block();
	}

	/**
	 * Allocates, queueing while memory is short.
	 * @param admitted whether it is part of work that a drain lets finish
	 * @param holdings what stays in use if it has to wait
	 * @param observed told of the wait, if there is one
	 */
	Span acquire(Request request, Duration timeout, boolean admitted, Supplier<List<Holding>> holdings,
			@Nullable Observed observed) {
		long start = this.waiting.now();
		long nanos = Background.nanos(timeout);
		this.refusals.check(request, admitted);
		Span span = tryInTurn(request, nanos);
		return (span != null) ? span
				: this.waiting
					.await(Need.block(request).holding(holdings.get()).within(start, nanos).observedBy(observed))
					.block();
	}

	/** Allocates without blocking. {@code wrapper} makes the future's value. */
	public <T> CompletableFuture<T> acquireAsync(DeviceStream stream, long bytes, Account account, Duration timeout,
			Function<Span, T> wrapper) {
		Request request = new Request(stream, bytes, account);
		this.refusals.check(request, false);
		Span span = (bytes == 0 || !this.waiting.isOccupied()) ? this.blocks.takeCached(request) : null;
		if (span == null) {
			return enqueue(request, timeout, wrapper);
		}
		try {
			return CompletableFuture.completedFuture(wrapper.apply(span));
		}
		catch (OutOfMemoryError ex) {
			span.releases().takeBack(stream, span.block(), span.generation());
			throw ex;
		}
	}

	/**
	 * The request keeps its place until a thread takes up its outcome, so that neither
	 * requests nor refusals pile up behind a caller that is faster than the pool.
	 */
	private <T> CompletableFuture<T> enqueue(Request request, Duration timeout, Function<Span, T> wrapper) {
		Need need = Need.block(request).within(this.waiting.now(), Background.nanos(timeout));
		Runnable leave = this.waiting.admitAsync(request.account(), request.bytes());
		try {
			CompletableFuture<T> future = this.waiting.enqueue(need, false, (delivery) -> this.callbacks.execute(() -> {
				leave.run();
				delivery.run();
			}), (grant) -> wrapper.apply(grant.block()));
			Background.afterwards(future, leave);
			return future;
		}
		catch (RuntimeException | Error ex) {
			leave.run();
			throw ex;
		}
	}

	/**
	 * For a request that was checked: a block if nobody waits and it fits now; or null.
	 */
	@Nullable Span tryInTurn(Request request, long mostPauseNanos) {
		return (request.bytes() == 0 || !this.waiting.isOccupied()) ? tryTake(request, mostPauseNanos) : null;
	}

	/** As {@link #tryInTurn}, even if others wait. */
	@Nullable Span tryTake(Request request, long mostPauseNanos) {
		Span span = this.blocks.takeCached(request);
		span = (span != null) ? span : this.blocks.takeReady(request);
		if (span != null) {
			return span;
		}
		this.pause.before(request, mostPauseNanos);
		return this.blocks.attempt(request).span();
	}

}
