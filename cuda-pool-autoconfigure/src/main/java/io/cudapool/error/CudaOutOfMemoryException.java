package io.cudapool.error;

/**
 * A request for memory could not be met. The message gives the figures, the largest
 * holders and the property to change. Nothing was allocated, and the pool stays usable.
 */
public class CudaOutOfMemoryException extends CudaPoolException {

	private static final long serialVersionUID = 1L;

	private final Reason reason;

	private final long requestedBytes;

	public CudaOutOfMemoryException(Reason reason, long requestedBytes, String message) {
		super(message);
		this.reason = reason;
		this.requestedBytes = requestedBytes;
	}

	public Reason reason() {
		return this.reason;
	}

	public long requestedBytes() {
		return this.requestedBytes;
	}

	/** Why the request was refused. Later releases may add reasons. */
	public enum Reason {

		/** The request alone is larger than the limit, so trying again cannot help. */
		TOO_LARGE,

		/** What is in use and the request together pass the limit. */
		LIMIT,

		/** The tenant is at its limit, or the rest is guaranteed to other tenants. */
		TENANT_LIMIT,

		/** Enough bytes are free, but they share pages or segments with used ones. */
		FRAGMENTATION,

		/** Closed buffers would make room, but GPU work that uses them has not ended. */
		PENDING_FREES,

		/** The device is full below the limit: something else holds its memory. */
		OTHER_PROCESS,

		/** Too many requests are waiting already. */
		QUEUE_FULL,

		/**
		 * Every holder of memory was waiting for more, and this one was chosen to fail.
		 */
		DEADLOCK,

		/**
		 * Time ran out behind other requests: for a lane of a model, or for a spill group
		 * that was being brought back.
		 */
		BUSY

	}

}
