package io.cudapool.driver;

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
