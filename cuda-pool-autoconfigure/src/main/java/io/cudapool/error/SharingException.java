package io.cudapool.error;

import org.jspecify.annotations.Nullable;

/**
 * Memory could not be shared between processes: the socket cannot be used, the other
 * process has gone, or what it sent is damaged or belongs elsewhere.
 */
public class SharingException extends CudaPoolException {

	private static final long serialVersionUID = 1L;

	public SharingException(String message) {
		super(message);
	}

	public SharingException(String message, @Nullable Throwable cause) {
		super(message, cause);
	}

}
