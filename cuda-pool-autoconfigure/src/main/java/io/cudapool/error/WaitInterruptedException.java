package io.cudapool.error;

/**
 * A thread was interrupted while it waited for memory. Its interrupt flag is set again,
 * and nothing was allocated.
 */
public class WaitInterruptedException extends CudaPoolException {

	private static final long serialVersionUID = 1L;

	public WaitInterruptedException(String message, InterruptedException cause) {
		super(message, cause);
	}

}
