package io.cudapool.engine.memory;

import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;

import io.cudapool.driver.BufferMap;
import io.cudapool.driver.BufferMap.Extent;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.Heap;

/**
 * Tells the simulated driver which buffers a kernel may touch. It looks at each launch,
 * so that allocating and closing have nothing to report.
 */
@Internal
public final class OpenBuffers {

	private final Heap heap;

	private final Releases releases;

	/** Shared by the launches that find nothing changed. */
	private volatile BufferMap last = new BufferMap(List.of());

	public OpenBuffers(Heap heap, Releases releases) {
		this.heap = heap;
		this.releases = releases;
	}

	/**
	 * The buffers as they are now.
	 * @param given the launch's own, which are retained, and may be on other devices
	 * @param captured whether it goes into a graph, which may run when only those are as
	 * they were
	 */
	public BufferMap map(List<Span> given, boolean captured) {
		NavigableMap<Long, Extent> extents = new TreeMap<>();
		if (!captured) {
			this.heap.forEachBlock((block, start, end) -> extents.put(start, new Extent(start, end, openBytes(block))));
			this.releases.parts.values().forEach((part) -> overlay(extents, part.block()));
		}
		for (Span span : given) {
			Lease lease = Lease.of(span.block());
			if (lease == null || lease.disposer == null || span.releases().isCutFromReservation(span.block())) {
				overlay(extents, span.block());
			}
		}
		BufferMap map = new BufferMap(extents.values());
		BufferMap previous = this.last;
		if (map.isSameAs(previous)) {
			return previous;
		}
		this.last = map;
		return map;
	}

	/**
	 * A closed block that is retained still belongs to a graph or to work being queued.
	 */
	private static long openBytes(Block block) {
		Lease lease = Lease.of(block);
		boolean open = block.isTaken() && (block.isHeld() || block.references() > 0);
		return (open && (lease == null || !lease.reservation)) ? block.requested() : 0;
	}

	/** Puts a buffer in, cutting the range that it lies in. */
	private static void overlay(NavigableMap<Long, Extent> extents, Block block) {
		long start = block.address();
		long end = start + Block.alignUp(block.size(), Block.ALIGNMENT);
		Map.Entry<Long, Extent> below = extents.floorEntry(start);
		if (below != null && below.getValue().end() > start) {
			Extent around = below.getValue();
			if (around.openBytes() > 0) {
				return;
			}
			extents.put(around.start(), new Extent(around.start(), start, 0));
			if (around.end() > end) {
				extents.put(end, new Extent(end, around.end(), 0));
			}
		}
		extents.put(start, new Extent(start, end, block.requested()));
	}

}
