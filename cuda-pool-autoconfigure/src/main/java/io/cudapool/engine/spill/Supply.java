package io.cudapool.engine.spill;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Errand;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Refusals;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.memory.Span;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * What spill groups need of the rest of their device.
 */
@Internal
public interface Supply {

	boolean isPaged();

	/** Whether new memory must be zeroed. */
	boolean isZeroing();

	/** How long a request waits if its caller names no time. */
	Duration timeout();

	List<Holding> holdingsOfThisThread();

	/** {@code isMoot} says whether its present visit is about to be withdrawn. */
	Errand startErrand(BooleanSupplier isMoot);

	/** A request for room under the limit, with no block. */
	Request room(long bytes, Account account, List<Holding> holdings);

	/** Throws if that many bytes could never be had at once. */
	void requirePossible(Request request);

	/** Counts what the device refuses. */
	Refusals refusals();

	/** Throws if that many bytes are more than the whole pool. */
	void requireWithinLimit(long bytes);

	/**
	 * Queues a request without blocking. It is served at once if it is its turn and it
	 * fits.
	 */
	CompletableFuture<Span> enqueue(Request request, long timeoutNanos);

	/** What a request asks for, if nobody waits and it fits now. */
	@Nullable Span tryAcquire(Request request);

	/** As {@link #enqueue}, and blocks. */
	Span acquire(Request request);

	/** Has the waiters looked at again, if there are any. Takes no lock. */
	void groupIsIdle();

	/** Counts an account's bytes as long-lived, or no longer when negative. */
	void countLongLived(Account account, long bytes);

	void emptyCache();

}
