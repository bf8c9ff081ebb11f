package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.function.BiConsumer;
import java.util.function.LongConsumer;
import java.util.function.LongUnaryOperator;

import io.cudapool.driver.Cuda;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Blocks cut from <i>segments</i>, each one driver allocation. A segment cannot move, and
 * goes back to the driver only when all of it is free. Freeing one waits for every
 * running kernel, so here it is only <i>retired</i>, and the heap frees it outside its
 * lock.
 *
 * @hidden
 */
@Internal
public final class SegmentedPlacement extends ArenaPlacement {

	private static final long SEGMENT_UNIT = 2L << 20;

	/** Medium blocks share segments of this size, which spares driver calls. */
	private static final long SHARED_SEGMENT = 16L << 20;

	private final LongUnaryOperator allocate;

	private final LongConsumer free;

	/** Oldest first. */
	private final ArrayList<Segment> segments = new ArrayList<>();

	private final List<Segment> retired = new ArrayList<>();

	/** The bytes of all segments, retired ones too. */
	private volatile long reserved;

	public SegmentedPlacement(LongUnaryOperator allocate, LongConsumer free) {
		this.allocate = allocate;
		this.free = free;
	}

	@Override
	long reserved() {
		return this.reserved;
	}

	@Override
	long capacity(long limit) {
		return limit & -Block.ALIGNMENT;
	}

	@Override
	Outcome take(long size, Timeline user, long limit) {
		long preferred = Block.alignUp(size, SEGMENT_UNIT);
		if (arenaFor(size) == this.large && size <= SHARED_SEGMENT / 4 && SHARED_SEGMENT <= limit / 16) {
			preferred = SHARED_SEGMENT;
		}
		long room = capacity(limit) - this.reserved;
		Outcome outcome = (size <= room) ? takeNew(size, Math.min(preferred, room)) : null;
		if (outcome == null) {
			outcome = takeAnyFree(size, user);
		}
		if (outcome != null) {
			return outcome;
		}
		// Make just enough room; if the driver itself is short, give it all back.
		long target = (size > room) ? capacity(limit) - size : 0;
		Surplus surplus = findSurplus(target);
		if (size > room && surplus.left > target) {
			return Outcome.refused(Kind.FRAGMENTED, surplus.pending);
		}
		surplus.idle.forEach(this::retire);
		if (!this.retired.isEmpty()) {
			return Outcome.refused(Kind.RELEASING);
		}
		outcome = takeNew(size, Math.min(preferred, room));
		outcome = (outcome != null) ? outcome : takeNew(size, size);
		return (outcome != null) ? outcome : Outcome.refused(Kind.DRIVER, surplus.pending);
	}

	/**
	 * Takes any free block of either arena. A stream waits for its last users on the GPU;
	 * the host cannot, and is told what to wait for.
	 */
	private @Nullable Outcome takeAnyFree(long size, Timeline user) {
		Arena own = arenaFor(size);
		List<Arena> arenas = List.of(own, (own == this.small) ? this.large : this.small);
		Outcome hit = Outcome.serving(false);
		for (Arena arena : arenas) {
			Block ready = arena.takeReady(size, user);
			if (ready != null) {
				return hit.of(ready);
			}
		}
		for (Arena arena : arenas) {
			Block block = arena.findAny(size);
			if (block != null) {
				Fence pending = PendingRanges.within(block, block.address, block.address + size);
				if (user.isHost() && pending != null) {
					return Outcome.refused(Outcome.Kind.PENDING, pending);
				}
				return hit.of(arena.takeInOrder(block, block.address, size, user));
			}
		}
		return null;
	}

	private @Nullable Outcome takeNew(long size, long segmentSize) {
		if (this.freeInFlight) {
			return Outcome.refused(Kind.RELEASING);
		}
		// Made first, so that a full Java heap cannot lose the driver's memory.
		Arena arena = arenaFor(size);
		Block edge = arena.newList(segmentSize);
		Segment segment = new Segment(edge, segmentSize, arena);
		this.segments.ensureCapacity(this.segments.size() + 1);
		long address;
		try {
			address = this.allocate.applyAsLong(segmentSize);
		}
		catch (CudaDriverException ex) {
			if (ex.code() == Cuda.ERROR_OUT_OF_MEMORY) {
				return null;
			}
			throw ex;
		}
		arena.addList(edge, address);
		this.segments.add(segment);
		this.reserved = reserved() + segmentSize;
		return Outcome.serving(true).of(arena.carve(edge.next, address, size));
	}

	@Override
	@Nullable Fence release(long target) {
		Surplus surplus = findSurplus(target);
		surplus.idle.forEach(this::retire);
		return surplus.pending;
	}

	private Surplus findSurplus(long target) {
		this.readiness.reset();
		List<Segment> idle = new ArrayList<>();
		long left = this.reserved - bytesOf(this.retired);
		Fence pending = null;
		for (int i = this.segments.size() - 1; i >= 0 && left > target; i--) {
			Segment segment = this.segments.get(i);
			if (segment.isFree()) {
				Block block = segment.edge.next;
				Fence fence = PendingRanges.within(block, block.address, block.end());
				if (this.readiness.hasEnded(fence)) {
					idle.add(segment);
					left -= segment.size;
				}
				else {
					pending = Fence.union(pending, fence);
				}
			}
		}
		return new Surplus(idle, left, (left > target) ? pending : null);
	}

	private void retire(Segment segment) {
		this.retired.add(segment);
		this.segments.remove(this.segments.lastIndexOf(segment));
		segment.arena.free.remove(segment.edge.next);
	}

	@Override
	List<Retired> retired() {
		return this.retired.stream()
			.map((segment) -> new Retired(segment.size, () -> this.free.accept(segment.edge.address), () -> {
				this.retired.remove(segment);
				this.reserved = reserved() - segment.size;
			}))
			.toList();
	}

	@Override
	List<Remnant> remnants() {
		return this.segments.stream().map((segment) -> new Remnant(List.of(segment.edge.address), segment.size, () -> {
			this.retired.add(segment);
			this.segments.remove(segment);
		})).toList();
	}

	private static long bytesOf(List<Segment> segments) {
		return segments.stream().mapToLong(Segment::size).sum();
	}

	/** The larger of the widest gap and a new segment beside those that must stay. */
	@Override
	long largestBeside(NavigableMap<Long, Long> staying, long limit) {
		long room = capacity(limit);
		long widest = 0;
		for (Segment segment : this.segments) {
			long start = segment.edge.address;
			long end = start + segment.size;
			Map<Long, Long> inside = staying.subMap(start, end);
			room -= inside.isEmpty() ? 0 : segment.size;
			for (Map.Entry<Long, Long> block : inside.entrySet()) {
				widest = Math.max(widest, block.getKey() - start);
				start = block.getKey() + block.getValue();
			}
			widest = Math.max(widest, end - start);
		}
		return Math.max(room, widest);
	}

	@Override
	long stranded(long taken) {
		return bytesOf(this.segments) - taken
				- this.segments.stream().filter(Segment::isFree).mapToLong(Segment::size).sum();
	}

	@Override
	int freeBlocks() {
		return this.small.free.count() + this.large.free.count();
	}

	@Override
	Walk walk() {
		BiConsumer<Block, BlockVisitor> whole = (block, visitor) -> visitor.visit(block, block.address, block.end());
		return new ListWalk(
				this.segments.stream().map((segment) -> new ListWalk.BlockList(segment.edge, whole)).toList());
	}

	@Override
	void close() {
		this.retired.addAll(this.segments);
		this.segments.clear();
	}

	/**
	 * The segments that could go.
	 *
	 * @param left the bytes that would be reserved without them and the retired ones
	 * @param pending the work that keeps more from going, if more should
	 */
	private record Surplus(List<Segment> idle, long left, @Nullable Fence pending) {
	}

	private record Segment(Block edge, long size, Arena arena) {

		boolean isFree() {
			return this.edge.next.state == Block.FREE && this.edge.next.size == this.size;
		}

	}

}
