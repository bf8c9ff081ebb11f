package io.cudapool.engine;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Hooks;
import io.cudapool.engine.admission.Refusals;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.admission.Waiting;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The path of a request for one block: its stream's cache, the heap's ready blocks, new
 * or moved memory, and last a ticket.
 */
@Internal
public final class Allocations {

	final Blocks blocks;

	final Waiting waiting;

	final Refusals refusals;

	private final Executor callbacks;

	/** How long a request that does not queue waits for hooks and pending frees. */
	private final long patienceNanos;

	Allocations(Blocks blocks, Waiting waiting, Refusals refusals, Executor callbacks, Duration acquireTimeout) {
		this.blocks = blocks;
		this.waiting = waiting;
		this.refusals = refusals;
		this.callbacks = callbacks;
		this.patienceNanos = Math.max(Hooks.GRACE_NANOS, Background.nanos(acquireTimeout));
	}

	/** Allocates without queueing. */
	public Span allocate(DeviceStream stream, long bytes, Account account) {
		return allocate(new Request(stream, bytes, account), false,
				(ticket) -> ticket.withoutQueueing().within(this.waiting.now(), this.patienceNanos));
	}

	/**
	 * Takes what is free, even if others wait.
	 * @param admitted whether it is part of work that a drain lets finish
	 * @param terms says how to wait, if nothing is free
	 */
	Span allocate(Request request, boolean admitted, UnaryOperator<Ticket> terms) {
		this.refusals.check(request, admitted);
		Span span = this.blocks.take(request, Long.MAX_VALUE);
		return (span != null) ? span : this.waiting.await(terms.apply(Ticket.block(request))).block();
	}

	/**
	 * Allocates, queueing while memory is short.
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
					.await(Ticket.block(request).holding(holdings.get()).within(start, nanos).observedBy(observed))
					.block();
	}

	/** Allocates without blocking. {@code wrapper} makes the future's value. */
	public <T> CompletableFuture<T> acquireAsync(DeviceStream stream, long bytes, Account account, Duration timeout,
			Function<Span, T> wrapper) {
		Request request = new Request(stream, bytes, account);
		this.refusals.check(request, false);
		Span span = (bytes == 0 || !this.waiting.isOccupied()) ? this.blocks.takeCached(request) : null;
		if (span != null) {
			try {
				return CompletableFuture.completedFuture(wrapper.apply(span));
			}
			catch (OutOfMemoryError ex) {
				span.takeBack();
				throw ex;
			}
		}
		Ticket ticket = Ticket.block(request).within(this.waiting.now(), Background.nanos(timeout));
		// It keeps its place until a thread takes up its outcome, so that no requests or
		// refusals pile up behind a caller that is faster than the pool.
		Runnable leave = this.waiting.admitAsync(account, bytes);
		try {
			CompletableFuture<T> future = this.waiting.enqueue(ticket, false,
					(delivery) -> this.callbacks.execute(() -> {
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
		return (request.bytes() == 0 || !this.waiting.isOccupied()) ? this.blocks.take(request, mostPauseNanos) : null;
	}

}
