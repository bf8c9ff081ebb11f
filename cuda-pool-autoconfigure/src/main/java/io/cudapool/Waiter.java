package io.cudapool;

import java.util.concurrent.CompletableFuture;

import io.cudapool.error.CudaOutOfMemoryException.Reason;
import org.jspecify.annotations.Nullable;

/**
 * A request in the wait queue. Whoever completes its future first settles it, so a buffer
 * that arrives too late is closed by the one who brought it.
 */
final class Waiter {

	final Request request;

	final CompletableFuture<DeviceBuffer> future = new CompletableFuture<>();

	final long since = System.nanoTime();

	/** Whether its scope holds memory already, which puts it ahead of the others. */
	final boolean holder;

	/** Where an asynchronous request was made; null when a thread blocks for it. */
	final @Nullable Throwable origin;

	/** Why it could not be served when it was last tried. */
	volatile Reason reason = Reason.LIMIT;

	Waiter(Request request, @Nullable Throwable origin) {
		this.request = request;
		this.origin = origin;
		CudaScope scope = request.scope();
		this.holder = scope != null && scope.heldBytes() > 0;
	}

}
