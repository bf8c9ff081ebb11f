package io.cudapool.driver;

import java.util.Arrays;
import java.util.Collection;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * How a pool's memory was divided into buffers when a kernel was queued, which a driver
 * cannot see for itself. It says nothing of other memory.
 *
 * @hidden
 */
@Internal
public final class BufferMap {

	private final Extent[] extents;

	/** Takes extents that do not overlap, in address order. */
	public BufferMap(Collection<Extent> extents) {
		this.extents = extents.toArray(Extent[]::new);
	}

	/** The first extent that shares a byte with a range, or null. */
	public @Nullable Extent find(long address, long bytes) {
		int low = 0;
		int high = this.extents.length;
		if (high == 0 || address + bytes <= this.extents[0].start || address >= this.extents[high - 1].end) {
			return null;
		}
		while (low < high) {
			int middle = (low + high) >>> 1;
			if (this.extents[middle].end <= address) {
				low = middle + 1;
			}
			else {
				high = middle;
			}
		}
		return (bytes > 0 && this.extents[low].start < address + bytes) ? this.extents[low] : null;
	}

	public boolean isSameAs(BufferMap other) {
		return Arrays.equals(this.extents, other.extents);
	}

	/**
	 * A range of the pool's, which starts with an open buffer of {@code openBytes}, or
	 * with none if that is 0.
	 */
	public record Extent(long start, long end, long openBytes) {

		public long openEnd() {
			return this.start + this.openBytes;
		}

	}

}
