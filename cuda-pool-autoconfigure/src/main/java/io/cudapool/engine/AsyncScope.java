package io.cudapool.engine;

import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicReference;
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
 * cancels ever takes a lock. Whoever moves the state to {@code ENDING} closes the scope.
 *
 * @param <T> its result
 */
@Internal
public final class AsyncScope<T extends @Nullable Object> {

	private final CompletableFuture<T> result = new CompletableFuture<>();

	private final AtomicReference<State> state = new AtomicReference<>(State.WAITING);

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
			if (run.state.get() != State.ENDING) {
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
						end(State.WAITING, null, failure);
					}
					else {
						// By way of the callback threads, as the executor may run it in
						// place.
						this.background.callbacks()
							.execute(() -> runOnExecutor(this::work,
									(rejection) -> end(State.WAITING, null, rejection)));
					}
				});
			}
		}
		catch (RuntimeException | Error ex) {
			end(State.WAITING, null, ex);
		}
	}

	@SuppressWarnings("FutureReturnValueIgnored")
	private void work() {
		if (this.result.isDone() || !this.state.compareAndSet(State.WAITING, State.CALLING)) {
			return;
		}
		try {
			CompletionStage<T> stage = Objects.requireNonNull(this.steps.work(),
					"The work of an asynchronous scope must return a stage, not null.");
			this.state.set(State.WORKING);
			stage.whenComplete((value, failure) -> end(State.WORKING, value, failure));
		}
		catch (Throwable ex) {
			// Kotlin and Lombok throw checked exceptions that no signature declares.
			this.state.compareAndSet(State.CALLING, State.WORKING);
			end(State.WORKING, null, ex);
		}
		if (this.result.isDone()) {
			abandon();
		}
	}

	/**
	 * Follows a future that was completed from outside. During the user's call it is left
	 * to that.
	 */
	private void abandon() {
		CompletableFuture<?> prepared = this.preparation;
		if (prepared != null) {
			prepared.cancel(false);
		}
		end(State.WAITING, null, null);
		end(State.WORKING, null, null);
	}

	private void end(State from, @Nullable T value, @Nullable Throwable failure) {
		if (this.state.compareAndSet(from, State.ENDING)) {
			// Not here, since the stage may have been completed on an event loop.
			this.background.inSequence(() -> this.background.movers().execute(() -> close(from, value, failure)));
		}
	}

	private void close(State from, @Nullable T value, @Nullable Throwable failure) {
		Consumer<@Nullable Throwable> afterwards = (fault) -> this.background.callbacks()
			.execute(() -> deliver(value, (failure != null) ? failure : fault));
		Scope open = this.scope;
		if (open == null) {
			afterwards.accept(null);
		}
		else {
			open.closeAsync(from == State.WORKING, afterwards);
		}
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

	private enum State {

		/** For its reservation, or for a thread. */
		WAITING,
		/** The user's function is running. */
		CALLING,
		/** The stage that it returned has not completed. */
		WORKING, ENDING

	}

}
