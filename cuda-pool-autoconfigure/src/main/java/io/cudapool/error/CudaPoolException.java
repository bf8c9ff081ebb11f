package io.cudapool.error;

import java.util.concurrent.atomic.AtomicBoolean;

import org.jspecify.annotations.Nullable;

/**
 * The base of every exception that is particular to this library. Plain misuse, such as a
 * negative size or a closed buffer, raises the JDK's own exceptions instead.
 */
public class CudaPoolException extends RuntimeException {

	private static final long serialVersionUID = 1L;

	private final AtomicBoolean counted = new AtomicBoolean();

	public CudaPoolException(String message) {
		super(message);
	}

	public CudaPoolException(String message, @Nullable Throwable cause) {
		super(message, cause);
	}

	/**
	 * Notes that it is among the failed requests, and returns whether that is new.
	 * @hidden
	 */
	@Internal
	public boolean markCounted() {
		return !this.counted.getAndSet(true);
	}

}
