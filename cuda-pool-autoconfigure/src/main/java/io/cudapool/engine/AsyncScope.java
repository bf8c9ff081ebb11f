package io.cudapool.engine;

import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;

import io.cudapool.engine.base.Background;
import io.cudapool.engine.stream.CompletionCallbacks;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The life of one asynchronous scope: open it, wait for its reservation, run the user's
 * work, wait for the stage that this returns, wait for the GPU, and close. No thread is
 * held in between.
 * <p>
 * The first step, and the reaction to a cancellation, run on the engine's one sequencing
 * thread. So scopes queue in the order of their calls, and neither the caller nor whoever
 * cancels ever takes a lock. A future that is completed from outside ends the scope at
 * once, but never during the call of the user's function.
 *
 * @param <T> its result
 */
@Internal
public final class AsyncScope<T extends @Nullable Object> {

	private final CompletableFuture<T> result = new CompletableFuture<>();

	/** Set by whichever comes first: the call of the user's function, or giving up. */
	private final AtomicBoolean claimed = new AtomicBoolean();

	private final AtomicBoolean ending = new AtomicBoolean();

	private final Background background;

	private final Executor executor;

	private final Steps<T> steps;

	private volatile @Nullable Scope scope;

	private volatile @Nullable CompletableFuture<?> preparation;

	private AsyncScope(Background background, @Nullable Executor executor, Steps<T> steps) {
		this.background = background;
		this.executor = (executor != null) ? executor : Runnable::run;
		this.steps = steps;
	}

	/**
	 * Starts a scope, and returns at once.
	 * @param executor for the user's code; null for the callback threads
	 */
	public static <T extends @Nullable Object> CompletableFuture<T> start(Background background,
			@Nullable Executor executor, Steps<T> steps) {
		AsyncScope<T> run = new AsyncScope<>(background, executor, steps);
		background.inSequence(run::open);
		Background.afterwards(run.result, () -> {
			if (!run.claimed.get()) {
				background.inSequence(run::abandon);
			}
		});
		return run.result;
	}

	@SuppressWarnings("FutureReturnValueIgnored")
	private void open() {
		try {
			if (!this.result.isDone()) {
				this.scope = this.steps.open();
				CompletableFuture<?> prepared = this.steps.prepare();
				this.preparation = prepared;
				prepared.whenComplete((ignored, failure) -> {
					if (failure != null) {
						giveUp(failure);
					}
					else {
						// By way of the callback threads, as the executor may run it in
						// place.
						this.background.callbacks().execute(() -> runOnExecutor(this::work, this::giveUp));
					}
				});
			}
		}
		catch (RuntimeException | Error ex) {
			giveUp(ex);
		}
	}

	@SuppressWarnings("FutureReturnValueIgnored")
	private void work() {
		if (this.result.isDone() || !this.claimed.compareAndSet(false, true)) {
			return;
		}
		try {
			Objects
				.requireNonNull(this.steps.work(), "The work of an asynchronous scope must return a stage, not null.")
				.whenComplete((value, failure) -> end(true, value, failure));
			Background.afterwards(this.result, () -> end(true, null, null));
		}
		catch (Throwable ex) {
			// Kotlin and Lombok throw checked exceptions that no signature declares.
			end(true, null, ex);
		}
	}

	/** Follows a future that was completed from outside before the work began. */
	private void abandon() {
		CompletableFuture<?> prepared = this.preparation;
		if (prepared != null) {
			prepared.cancel(false);
		}
		giveUp(null);
	}

	private void giveUp(@Nullable Throwable failure) {
		if (this.claimed.compareAndSet(false, true)) {
			end(false, null, failure);
		}
	}

	private void end(boolean worked, @Nullable T value, @Nullable Throwable failure) {
		if (this.ending.compareAndSet(false, true)) {
			// Not here, since the stage may have been completed on an event loop.
			this.background.inSequence(() -> this.background.movers().execute(() -> close(worked, value, failure)));
		}
	}

	@SuppressWarnings("FutureReturnValueIgnored")
	private void close(boolean worked, @Nullable T value, @Nullable Throwable failure) {
		Scope open = this.scope;
		CompletableFuture<?> closed = (open != null) ? open.closeAsync(worked)
				: CompletableFuture.completedFuture(true);
		closed.whenCompleteAsync((ignored, fault) -> deliver(value, (failure != null) ? failure : fault),
				this.background.callbacks());
	}

	@SuppressWarnings("NullAway")
	private void deliver(@Nullable T value, @Nullable Throwable failure) {
		Throwable cause = (failure instanceof CompletionException && failure.getCause() != null) ? failure.getCause()
				: failure;
		// The future may have been completed from outside, as by a cancellation.
		this.steps.ended((cause != null) ? cause : this.result.handle((ignored, outside) -> outside).getNow(null));
		Runnable completion = () -> CompletionCallbacks.complete(this.result, cause, () -> value);
		if (!this.result.isDone()) {
			runOnExecutor(completion, (rejection) -> completion.run());
		}
	}

	private void runOnExecutor(Runnable task, Consumer<Throwable> onRejection) {
		try {
			this.executor.execute(task);
		}
		catch (Throwable ex) {
			onRejection.accept(ex);
		}
	}

	/**
	 * What the API supplies, in the order of its use.
	 *
	 * @param <T> the scope's result
	 */
	public interface Steps<T extends @Nullable Object> {

		Scope open();

		/**
		 * Takes what the scope needs before it can start, without blocking. Cancelling
		 * the future gives that up.
		 */
		CompletableFuture<?> prepare();

		CompletionStage<T> work();

		/** Called once the scope has closed or failed to open. It must not throw. */
		void ended(@Nullable Throwable failure);

	}

}
