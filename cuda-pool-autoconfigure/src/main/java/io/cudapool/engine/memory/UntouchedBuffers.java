package io.cudapool.engine.memory;

import java.lang.ref.PhantomReference;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

import io.cudapool.error.Internal;
import io.cudapool.heap.Block;

/**
 * The buffers that were put into a future, and that nobody has used since. A future drops
 * its value when a later stage is cancelled. Nobody knows the address of such a buffer,
 * so its memory can safely go back once it has been garbage-collected.
 */
@Internal
public final class UntouchedBuffers {

	private final Map<Block, Entry> entries = new ConcurrentHashMap<>();

	/** {@code buffer} is the only object through which a user can reach the span. */
	public void add(Span span, Object buffer) {
		if (span.size() > 0) {
			this.entries.put(span.block(), new Entry(span, buffer));
		}
	}

	/** From now on only its user frees it. The caller keeps the buffer reachable. */
	public void touch(Block block, long generation) {
		Entry entry = this.entries.get(block);
		if (entry != null && entry.span.generation() == generation) {
			this.entries.remove(block, entry);
		}
	}

	/** Frees the buffers that were collected, and forgets those that were closed. */
	public void reclaim() {
		this.entries.forEach((block, entry) -> {
			Span span = entry.span;
			// In this order, since a buffer may be touched just before it is collected.
			if ((entry.refersTo(null) || !span.isHeld()) && this.entries.remove(block, entry)) {
				span.releases().discard(span);
			}
		});
	}

	private static final class Entry extends PhantomReference<Object> {

		private final Span span;

		Entry(Span span, Object buffer) {
			super(buffer, null);
			this.span = span;
		}

	}

}
