package io.cudapool.engine.stream;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Supplier;

import io.cudapool.engine.base.Lifecycle;
import io.cudapool.error.Internal;
import io.cudapool.order.Completions;
import org.jspecify.annotations.Nullable;

/**
 * Tells users when GPU work has ended, on the threads that are meant for their code.
 */
@Internal
public final class CompletionCallbacks {

	private final Lifecycle device;

	private final Completions completions;

	private final Executor callbacks;

	public CompletionCallbacks(Lifecycle device, Completions completions, Executor callbacks) {
		this.device = device;
		this.completions = completions;
		this.callbacks = callbacks;
	}

	/**
	 * Runs an action once the work that is queued so far has ended, or never will be
	 * known to. The caller has entered the stream.
	 * @param action given null, or why the work cannot be relied on
	 */
	public void after(DeviceStream stream, Consumer<@Nullable RuntimeException> action) {
		this.completions.whenPassed(stream.timeline, stream.timeline.promise(), (thrown) -> this.callbacks
			.execute(() -> action.accept(this.device.isSound() ? thrown
					: (this.device.failure() != null) ? this.device.failure().again() : this.device.unavailable())));
	}

	/** Completes a future with a step's result, or with the first failure. */
	public static <T extends @Nullable Object> void complete(CompletableFuture<T> future, @Nullable Throwable failure,
			Supplier<T> step) {
		if (failure != null) {
			future.completeExceptionally(failure);
			return;
		}
		try {
			future.complete(step.get());
		}
		catch (RuntimeException | Error ex) {
			future.completeExceptionally(ex);
		}
	}

}
