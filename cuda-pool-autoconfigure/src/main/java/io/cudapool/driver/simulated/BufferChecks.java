package io.cudapool.driver.simulated;

import java.nio.ByteBuffer;
import java.util.HashSet;
import java.util.Set;

import io.cudapool.driver.BufferMap;
import io.cudapool.driver.BufferMap.Extent;
import org.jspecify.annotations.Nullable;

/**
 * Keeps one run of a twin within the buffers that were open when it was queued.
 * <p>
 * A twin that goes element by element can step from one buffer straight into the next.
 * That is an overrun unless it has seen a pointer to the next, among its arguments or in
 * memory that it has read.
 */
final class BufferChecks {

	private final BufferMap buffers;

	private final Set<Extent> pointedTo = new HashSet<>();

	/** The ends of buffers that its reads, and its writes, have come up to. */
	private final Set<Edge> reached = new HashSet<>();

	BufferChecks(BufferMap buffers, long[] arguments) {
		this.buffers = buffers;
		for (long word : arguments) {
			notePointer(word);
		}
	}

	/** What is wrong with an access, or null. */
	@Nullable String fault(long address, long bytes, boolean write) {
		Extent extent = this.buffers.find(address, bytes);
		if (extent == null) {
			return null;
		}
		if (extent.openBytes() == 0 || address < extent.start()) {
			return "no buffer was open there when the kernel was queued. Keep a buffer open until its work is queued,"
					+ " and stay within its bounds.";
		}
		if (address + bytes > extent.openEnd()) {
			return "that runs past the end of the buffer of " + extent.openBytes() + " bytes at 0x"
					+ Long.toHexString(extent.start()) + ".";
		}
		if (!this.pointedTo.contains(extent)) {
			return this.reached.contains(new Edge(address, write))
					? "that runs past the end of its buffer into the next, to which it has no pointer." : null;
		}
		if (address + bytes == extent.openEnd()) {
			this.reached.add(new Edge(extent.openEnd(), write));
		}
		return null;
	}

	void noteRead(long address, ByteBuffer bytes) {
		for (int at = (int) (-address & (Long.BYTES - 1)); at <= bytes.limit() - Long.BYTES; at += Long.BYTES) {
			notePointer(bytes.getLong(at));
		}
	}

	private void notePointer(long word) {
		Extent extent = this.buffers.find(word, 1);
		if (extent != null) {
			this.pointedTo.add(extent);
		}
	}

	private record Edge(long address, boolean write) {
	}

}
