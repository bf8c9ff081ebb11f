package io.cudapool.engine.memory;

import java.util.function.LongSupplier;

import io.cudapool.engine.base.Counts;
import io.cudapool.engine.base.Failures;
import io.cudapool.engine.base.Text;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.Internal;

/**
 * Counts managed memory against its limit. Managed memory is not pooled, so its reserved
 * and used bytes are the same and every allocation is a miss.
 */
@Internal
public final class ManagedAccount {

	public final Failures failures = new Failures();

	private final LongSupplier limit;

	private long used;

	private long peak;

	private long allocations;

	private Counts atReset = new Counts(0, 0, 0);

	public ManagedAccount(LongSupplier limit) {
		this.limit = limit;
	}

	/** Charges bytes ahead of the driver call that allocates them. */
	public synchronized void charge(long bytes) {
		long most = this.limit.getAsLong();
		if (bytes > most - this.used) {
			throw new CudaOutOfMemoryException((bytes > most) ? Reason.TOO_LARGE : Reason.LIMIT, bytes,
					"Cannot allocate " + Text.bytes(bytes) + " of managed memory: " + Text.bytes(this.used) + " of "
							+ Text.bytes(most) + " is in use. Close managed memory, or raise cuda.pool.managed.limit.");
		}
		this.used += bytes;
	}

	/** Counts the driver call that followed a charge; a failed one is refunded. */
	public synchronized void settle(long bytes, boolean allocated) {
		if (allocated) {
			this.allocations++;
			this.peak = Math.max(this.peak, this.used);
		}
		else {
			this.used -= bytes;
		}
	}

	public synchronized void refund(long bytes) {
		this.used -= bytes;
	}

	public synchronized Counts counts() {
		return new Counts(0, this.allocations, this.failures.total());
	}

	public synchronized Figures figures() {
		return new Figures(this.limit.getAsLong(), this.used, Math.max(this.peak, this.used),
				counts().minus(this.atReset));
	}

	public synchronized void resetStats() {
		this.atReset = counts();
		this.peak = this.used;
	}

	/**
	 * The counts and the peak run from the last reset.
	 */
	public record Figures(long limit, long used, long peak, Counts counts) {

	}

}
