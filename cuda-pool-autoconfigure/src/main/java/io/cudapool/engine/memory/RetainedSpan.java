package io.cudapool.engine.memory;

import java.util.function.Supplier;

import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * A buffer's memory, kept for a reader that starts later, even if the buffer is closed
 * meanwhile. Taking it never blocks, and so does not make a spill group resident: the
 * reader must hold the group.
 */
@Internal
public final class RetainedSpan {

	private final Span span;

	private final @Nullable Fence earlierWork;

	public RetainedSpan(Span span) {
		this.span = span;
		this.earlierWork = span.<@Nullable Fence>whileOpen(Supplier::get);
		span.retain();
	}

	/** The same bytes as a span that stays open when the buffer closes. */
	public Span alias(DeviceStream home) {
		return this.span.releases().wrap(home, this.span.address(), this.span.size());
	}

	/**
	 * Blocks until the work that was queued on the buffer when it was retained is over.
	 */
	public void awaitEarlierWork() {
		Fence.await(this.earlierWork);
	}

	/** Call it once, after closing every alias. */
	public void release() {
		this.span.relinquish();
	}

}
