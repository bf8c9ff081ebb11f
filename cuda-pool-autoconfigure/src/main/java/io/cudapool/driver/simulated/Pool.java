package io.cudapool.driver.simulated;

import java.util.Comparator;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Predicate;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.simulated.Stream.Point;
import org.jspecify.annotations.Nullable;

/**
 * The memory of one stream-ordered pool. A <i>chunk</i> is reserved from the device, and
 * <i>spans</i> cover it. A free span remembers the frees that its next user must follow.
 */
final class Pool {

	private static final long CHUNK_BYTES = 32L << 20;

	private static final long ALIGNMENT = 512;

	/** How many fitting spans to try for one that does not chain two streams. */
	private static final int MAX_CANDIDATES = 16;

	final Device device;

	final boolean shareable;

	/** The pool that this one was imported from. */
	final @Nullable Pool exporter;

	final int[] access;

	private final Scheduler scheduler;

	private final AddressSpace space;

	private final TreeMap<Long, Span> byAddress = new TreeMap<>();

	private final TreeSet<Span> bySize = new TreeSet<>(
			Comparator.comparingLong(Span::bytes).thenComparingLong(Span::address));

	private final TreeMap<Long, Span> emptyChunks = new TreeMap<>();

	/** The empty chunks whose frees had been reached at the last synchronisation. */
	private final Set<Span> seenEmpty = new HashSet<>();

	/** Unsigned, as in CUDA. */
	long releaseThreshold;

	boolean exported;

	long reservedBytes;

	long peakReservedBytes;

	long usedBytes;

	Pool(Device device, boolean shareable, @Nullable Pool exporter, int deviceCount, Scheduler scheduler,
			AddressSpace space) {
		this.device = device;
		this.shareable = shareable;
		this.exporter = exporter;
		this.access = new int[deviceCount];
		this.access[device.id] = Cuda.ACCESS_READ_WRITE;
		this.scheduler = scheduler;
		this.space = space;
	}

	/** Takes a span, and makes the stream follow the frees of its earlier users. */
	Span take(long bytes, Stream stream) {
		if (bytes < 0 || bytes > this.device.info.totalBytes()) {
			this.device.checkRoom(bytes);
		}
		long rounded = AddressSpace.roundUp(bytes, ALIGNMENT);
		Span span = bestFit(rounded, stream);
		if (span == null) {
			span = grow(AddressSpace.roundUp(bytes, CHUNK_BYTES));
		}
		else {
			unlist(span);
		}
		if (span.bytes() > rounded) {
			list(new Span(span.chunk(), span.address() + rounded, span.bytes() - rounded, span.frees()));
		}
		span.frees().forEach((point) -> this.scheduler.order(stream, point));
		this.usedBytes += bytes;
		return new Span(span.chunk(), span.address(), rounded, List.of());
	}

	private @Nullable Span bestFit(long bytes, Stream stream) {
		if (this.bySize.isEmpty()) {
			return null;
		}
		Span smallest = null;
		int tried = 0;
		for (Span span : this.bySize.tailSet(new Span(this.bySize.first().chunk(), 0, bytes, List.of()))) {
			if (span.frees().stream().allMatch((point) -> point.stream() == stream || point.reached())) {
				return span;
			}
			smallest = (smallest != null) ? smallest : span;
			if (++tried == MAX_CANDIDATES) {
				break;
			}
		}
		return smallest;
	}

	private Span grow(long bytes) {
		if (bytes > this.device.freeBytes()) {
			releaseUnused();
		}
		long address = this.space.claim(bytes, Device.GRANULARITY);
		this.device.take(bytes);
		this.reservedBytes += bytes;
		this.peakReservedBytes = Math.max(this.peakReservedBytes, this.reservedBytes);
		return new Span(new Chunk(address, bytes, new Storage()), address, bytes, List.of());
	}

	void giveBack(Span span, long requestedBytes, Point free) {
		this.usedBytes -= requestedBytes;
		Span merged = new Span(span.chunk(), span.address(), span.bytes(), List.of(free));
		// Chunks never touch, so a span that does is in the same one.
		Map.Entry<Long, Span> before = this.byAddress.lowerEntry(span.address());
		if (before != null && before.getValue().end() == span.address()) {
			unlist(before.getValue());
			merged = join(before.getValue(), merged);
		}
		Span after = this.byAddress.get(span.end());
		if (after != null) {
			unlist(after);
			merged = join(merged, after);
		}
		list(merged);
	}

	private static Span join(Span low, Span high) {
		Map<Stream, Point> latest = new LinkedHashMap<>();
		for (Span span : List.of(low, high)) {
			for (Point point : span.frees()) {
				if (point.position() > point.stream().observed) {
					latest.merge(point.stream(), point, (a, b) -> (a.position() > b.position()) ? a : b);
				}
			}
		}
		return new Span(low.chunk(), low.address(), low.bytes() + high.bytes(), List.copyOf(latest.values()));
	}

	/**
	 * Releases unused chunks, but never goes below the given (unsigned) size. Like the
	 * real driver it counts a free only once a synchronisation has seen it; a query does
	 * not do.
	 */
	void trim(long bytesToKeep) {
		release((span) -> this.seenEmpty.contains(span)
				&& Long.compareUnsigned(this.reservedBytes - span.bytes(), bytesToKeep) >= 0);
	}

	void releaseUnused() {
		release((span) -> true);
	}

	void afterSynchronization() {
		this.seenEmpty.clear();
		this.emptyChunks.values()
			.stream()
			.filter((span) -> span.frees().stream().allMatch(this.scheduler::settle))
			.forEach(this.seenEmpty::add);
		if (isAboveThreshold()) {
			release((span) -> isAboveThreshold());
		}
	}

	private boolean isAboveThreshold() {
		return Long.compareUnsigned(this.reservedBytes, this.releaseThreshold) > 0;
	}

	private void release(Predicate<Span> wanted) {
		for (Span span : List.copyOf(this.emptyChunks.values())) {
			if (wanted.test(span) && span.frees().stream().allMatch(this.scheduler::settle)) {
				unlist(span);
				this.reservedBytes -= span.bytes();
				this.device.allocatedBytes -= span.bytes();
			}
		}
	}

	private void list(Span span) {
		this.byAddress.put(span.address(), span);
		this.bySize.add(span);
		if (span.bytes() == span.chunk().bytes()) {
			this.emptyChunks.put(span.address(), span);
		}
	}

	private void unlist(Span span) {
		this.byAddress.remove(span.address());
		this.bySize.remove(span);
		this.emptyChunks.remove(span.address());
	}

	record Chunk(long address, long bytes, Storage storage) {
	}

	record Span(Chunk chunk, long address, long bytes, List<Point> frees) {

		long end() {
			return this.address + this.bytes;
		}

	}

}
