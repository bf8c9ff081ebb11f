package io.cudapool.engine.memory;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * A span, as the leak tracker sees it.
 */
record TrackedSpan(String kind, Span span, Lease lease) implements Tracked {

	@Override
	@Internal
	public long address() {
		return this.span.address();
	}

	@Override
	public long size() {
		return this.span.size();
	}

	@Override
	public boolean isOpen() {
		return this.span.isHeld();
	}

	@Override
	public boolean isLongLived() {
		return this.lease.longLived;
	}

	@Override
	public @Nullable String label() {
		return this.lease.label;
	}

	@Override
	public void close() {
		this.span.close();
	}

}
