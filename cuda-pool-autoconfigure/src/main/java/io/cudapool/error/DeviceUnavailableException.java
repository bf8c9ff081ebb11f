package io.cudapool.error;

import org.jspecify.annotations.Nullable;

/**
 * A device takes no new work: it is draining, it has failed, or its pool has shut down.
 * The cause of a failure is the driver's error.
 */
public class DeviceUnavailableException extends CudaPoolException {

	private static final long serialVersionUID = 1L;

	public DeviceUnavailableException(String message, @Nullable Throwable cause) {
		super(message, cause);
	}

}
