package io.cudapool.driver;

import java.util.Collection;
import java.util.List;
import java.util.function.Consumer;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Steps that must all be tried, whichever of them fail.
 *
 * @hidden
 */
@Internal
public final class Cleanup {

	/** On a failed device every step fails, and a few say as much as thousands. */
	private static final int MOST_SUPPRESSED = 8;

	private @Nullable Throwable first;

	/**
	 * Runs a step once for every item that is there now, whatever the steps do to the
	 * collection, and then throws the first failure, if any.
	 */
	public static <T> void each(Collection<? extends T> items, Consumer<T> step) {
		Cleanup cleanup = new Cleanup();
		for (T item : List.<T>copyOf(items)) {
			cleanup.attempt(() -> step.accept(item));
		}
		cleanup.finish();
	}

	/** A failure in a form that can be thrown. An error is thrown from here. */
	public static RuntimeException unchecked(Throwable failure) {
		if (failure instanceof Error error) {
			throw error;
		}
		return (failure instanceof RuntimeException runtime) ? runtime : new IllegalStateException(failure);
	}

	public void attempt(Runnable step) {
		try {
			step.run();
		}
		catch (RuntimeException | Error ex) {
			if (this.first == null) {
				this.first = ex;
			}
			else if (!ex.equals(this.first) && this.first.getSuppressed().length < MOST_SUPPRESSED) {
				this.first.addSuppressed(ex);
			}
		}
	}

	/** Throws the first failure, if there was one. */
	public void finish() {
		if (this.first instanceof RuntimeException ex) {
			throw ex;
		}
		if (this.first instanceof Error error) {
			throw error;
		}
	}

}
