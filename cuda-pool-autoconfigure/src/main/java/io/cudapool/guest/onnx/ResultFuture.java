package io.cudapool.guest.onnx;

import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;

import ai.onnxruntime.OrtSession.Result;
import io.cudapool.engine.base.Background;
import org.jspecify.annotations.Nullable;

/**
 * The future of a result that must be closed. The result is the user's once it is
 * <i>taken</i>: returned by a getter, or promised to a dependent stage. Until then,
 * ending the future from outside succeeds even if the result has arrived, and closes it.
 */
final class ResultFuture extends CompletableFuture<Result> {

	private final Object lock = new Object();

	/** Where a result is closed, since that takes the pool's locks. */
	private final Executor closing;

	/** The run's result, once the future is about to have it. */
	private volatile @Nullable Result offered;

	/** Set under the lock, so that nobody takes a result that is being dropped. */
	private volatile boolean taken;

	/** The threads in a getter that may give up. They count as dependents meanwhile. */
	private final AtomicInteger waiters = new AtomicInteger();

	ResultFuture(Executor closing) {
		this.closing = closing;
	}

	/** Adds the one dependent that does not take the result, before users can add any. */
	void whenEnded(Runnable action) {
		Background.afterwards(this, action);
		this.taken = false;
	}

	/** Completes it with the run's result, or closes that if it comes too late. */
	void offer(Result result) {
		if (getNumberOfDependents() - this.waiters.get() > 1) {
			// Such as anyOf, which reads the result through none of the methods below.
			take();
		}
		this.offered = result;
		if (!super.complete(result)) {
			result.close();
		}
	}

	void fail(Throwable failure) {
		super.completeExceptionally(failure);
	}

	private void take() {
		synchronized (this.lock) {
			this.taken = true;
		}
	}

	/** Replaces a result that nobody has taken, and returns whether there was one. */
	@SuppressWarnings("ReferenceEquality")
	private boolean drop(Runnable replace) {
		Result result = this.offered;
		synchronized (this.lock) {
			if (this.taken || result == null || isCompletedExceptionally() || super.join() != result) {
				return false;
			}
			replace.run();
		}
		this.closing.execute(result::close);
		return true;
	}

	@Override
	public boolean cancel(boolean mayInterruptIfRunning) {
		return super.cancel(mayInterruptIfRunning) || drop(() -> obtrudeException(new CancellationException()));
	}

	@Override
	public boolean complete(Result value) {
		return super.complete(value) || drop(() -> obtrudeValue(value));
	}

	@Override
	public boolean completeExceptionally(Throwable failure) {
		return super.completeExceptionally(Objects.requireNonNull(failure)) || drop(() -> obtrudeException(failure));
	}

	// Each getter reads again once it has taken, since a cancellation may have come
	// between.

	@Override
	public Result get() throws InterruptedException, ExecutionException {
		this.waiters.incrementAndGet();
		try {
			super.get();
		}
		finally {
			this.waiters.decrementAndGet();
		}
		take();
		return super.get();
	}

	@Override
	public Result get(long timeout, TimeUnit unit) throws InterruptedException, ExecutionException, TimeoutException {
		this.waiters.incrementAndGet();
		try {
			super.get(timeout, unit);
		}
		finally {
			this.waiters.decrementAndGet();
		}
		return get();
	}

	@Override
	public Result join() {
		super.join();
		take();
		return super.join();
	}

	@Override
	public Result getNow(Result valueIfAbsent) {
		return isDone() ? join() : valueIfAbsent;
	}

	/** Overrides the method of Java 19 and later. */
	@SuppressWarnings("MissingOverride")
	public Result resultNow() {
		take();
		if (!isDone() || isCompletedExceptionally()) {
			throw new IllegalStateException("The run has no result.");
		}
		return super.join();
	}

	/** Every dependent stage is made here, before it reads the result. */
	@Override
	public <U> CompletableFuture<U> newIncompleteFuture() {
		take();
		return new CompletableFuture<>();
	}

	/** Called by another future's stage that reads this one. */
	@Override
	public CompletableFuture<Result> toCompletableFuture() {
		take();
		return this;
	}

	@Override
	public CompletionStage<Result> minimalCompletionStage() {
		take();
		return super.minimalCompletionStage();
	}

}
