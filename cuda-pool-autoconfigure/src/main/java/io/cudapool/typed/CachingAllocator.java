package io.cudapool.typed;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.atomic.LongAdder;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;
import io.cudapool.DeviceStats;
import io.cudapool.Internals;
import io.cudapool.driver.CudaDriver;
import io.cudapool.engine.memory.Span;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaUnavailableException;

/**
 * Hands out typed device buffers. Safe for use from any thread.
 * <p>
 * It holds no memory of its own: buffers come from the device pools, count against their
 * limits and go back to their caches, so the same type and count after a reclaim is a
 * hit. Each method takes the buffer's home stream, or a device to use its default stream.
 * It throws {@link CudaOutOfMemoryException} when memory is short, without queueing, and
 * {@link IllegalArgumentException} for a count that is negative or whose size overflows.
 * The contents are undefined unless the method says zeroed.
 */
public final class CachingAllocator implements AutoCloseable {

	private final CudaPools pools;

	private final boolean ownsPools;

	/** In the order of {@link ElementType#NUMERIC}. */
	private final List<Counters> counters = ElementType.NUMERIC.stream()
		.map((type) -> new Counters(new LongAdder(), new LongAdder()))
		.toList();

	/** An allocator on pools that stay the caller's to close. */
	public CachingAllocator(CudaPools pools) {
		this(pools, false);
	}

	private CachingAllocator(CudaPools pools, boolean ownsPools) {
		this.pools = Objects.requireNonNull(pools, "pools");
		this.ownsPools = ownsPools;
	}

	/**
	 * An allocator on pools of its own, with default settings for every visible GPU.
	 * @throws CudaUnavailableException if CUDA cannot be used here
	 */
	public static CachingAllocator create() {
		return new CachingAllocator(CudaPools.create(), true);
	}

	/** As {@link #create()}, for every device of a driver. */
	public static CachingAllocator create(CudaDriver driver) {
		return new CachingAllocator(CudaPools.create(driver), true);
	}

	public CudaPools pools() {
		return this.pools;
	}

	public DeviceFloats allocateFloats(CudaStream stream, long count) {
		return new DeviceFloats(take(ElementType.F32, stream, count));
	}

	public DeviceFloats allocateFloats(int device, long count) {
		return allocateFloats(defaultStream(device), count);
	}

	public DeviceFloats allocateZeroedFloats(CudaStream stream, long count) {
		return zeroed(allocateFloats(stream, count));
	}

	public DeviceFloats allocateZeroedFloats(int device, long count) {
		return zeroed(allocateFloats(device, count));
	}

	public DeviceDoubles allocateDoubles(CudaStream stream, long count) {
		return new DeviceDoubles(take(ElementType.F64, stream, count));
	}

	public DeviceDoubles allocateDoubles(int device, long count) {
		return allocateDoubles(defaultStream(device), count);
	}

	public DeviceDoubles allocateZeroedDoubles(CudaStream stream, long count) {
		return zeroed(allocateDoubles(stream, count));
	}

	public DeviceDoubles allocateZeroedDoubles(int device, long count) {
		return zeroed(allocateDoubles(device, count));
	}

	public DeviceShorts allocateShorts(CudaStream stream, long count) {
		return new DeviceShorts(take(ElementType.U16, stream, count));
	}

	public DeviceShorts allocateShorts(int device, long count) {
		return allocateShorts(defaultStream(device), count);
	}

	public DeviceShorts allocateZeroedShorts(CudaStream stream, long count) {
		return zeroed(allocateShorts(stream, count));
	}

	public DeviceShorts allocateZeroedShorts(int device, long count) {
		return zeroed(allocateShorts(device, count));
	}

	public DeviceBytes allocateBytes(CudaStream stream, long count) {
		return new DeviceBytes(take(ElementType.U8, stream, count));
	}

	public DeviceBytes allocateBytes(int device, long count) {
		return allocateBytes(defaultStream(device), count);
	}

	public DeviceBytes allocateZeroedBytes(CudaStream stream, long count) {
		return zeroed(allocateBytes(stream, count));
	}

	public DeviceBytes allocateZeroedBytes(int device, long count) {
		return zeroed(allocateBytes(device, count));
	}

	public DeviceInts allocateInts(CudaStream stream, long count) {
		return new DeviceInts(take(ElementType.U32, stream, count));
	}

	public DeviceInts allocateInts(int device, long count) {
		return allocateInts(defaultStream(device), count);
	}

	public DeviceInts allocateZeroedInts(CudaStream stream, long count) {
		return zeroed(allocateInts(stream, count));
	}

	public DeviceInts allocateZeroedInts(int device, long count) {
		return zeroed(allocateInts(device, count));
	}

	public DeviceLongs allocateLongs(CudaStream stream, long count) {
		return new DeviceLongs(take(ElementType.I64, stream, count));
	}

	public DeviceLongs allocateLongs(int device, long count) {
		return allocateLongs(defaultStream(device), count);
	}

	public DeviceLongs allocateZeroedLongs(CudaStream stream, long count) {
		return zeroed(allocateLongs(stream, count));
	}

	public DeviceLongs allocateZeroedLongs(int device, long count) {
		return zeroed(allocateLongs(device, count));
	}

	/** Gives a buffer of any type back to its pool's cache, as closing it does. */
	public void reclaim(DeviceArray<?, ?> buffer) {
		buffer.close();
	}

	/**
	 * Reclaims all the buffers of a storage, whatever their types. One that cannot be
	 * closed does not keep the others open; its exception is thrown at the end.
	 */
	public void reclaim(Iterable<? extends DeviceArray<?, ?>> storage) {
		RuntimeException first = null;
		for (DeviceArray<?, ?> buffer : storage) {
			try {
				buffer.close();
			}
			catch (RuntimeException ex) {
				if (first == null) {
					first = ex;
				}
				else {
					first.addSuppressed(ex);
				}
			}
		}
		if (first != null) {
			throw first;
		}
	}

	/** Empties every pool's cache, and answers the bytes released. */
	public long emptyCache() {
		return this.pools.emptyCache();
	}

	public CachingStats stats() {
		Map<ElementType<?>, Long> hits = new HashMap<>();
		Map<ElementType<?>, Long> misses = new HashMap<>();
		for (ElementType<?> type : ElementType.NUMERIC) {
			hits.put(type, countersOf(type).hits().sum());
			misses.put(type, countersOf(type).misses().sum());
		}
		List<DeviceStats> devices = this.pools.pools()
			.stream()
			.map(DevicePool::stats)
			.filter((device) -> device.state() != DeviceState.FAILED)
			.toList();
		return new CachingStats(hits, misses, devices.stream().mapToLong(DeviceStats::cachedBytes).sum(),
				devices.stream().mapToLong(DeviceStats::freeBlocks).sum());
	}

	/** Zeroes this allocator's hits and misses. The pools' own stats stay. */
	public void resetStats() {
		for (Counters counts : this.counters) {
			counts.hits().reset();
			counts.misses().reset();
		}
	}

	/** Closes the pools if {@link #create} made them, and otherwise does nothing. */
	@Override
	public void close() {
		if (this.ownsPools) {
			this.pools.close();
		}
	}

	private DeviceBuffer take(ElementType<?> type, CudaStream stream, long count) {
		DeviceBuffer buffer = stream.pool().allocate(stream, type.sizeBytes(count));
		if (count > 0) {
			Counters counts = countersOf(type);
			(Internals.span(buffer).has(Span.MISS) ? counts.misses() : counts.hits()).increment();
		}
		return buffer;
	}

	private Counters countersOf(ElementType<?> type) {
		return this.counters.get(ElementType.NUMERIC.indexOf(type));
	}

	private CudaStream defaultStream(int device) {
		return this.pools.require(device).defaultStream();
	}

	private static <S extends DeviceArray<?, S>> S zeroed(S buffer) {
		try {
			return buffer.zero();
		}
		catch (RuntimeException ex) {
			buffer.close();
			throw ex;
		}
	}

	@Override
	public String toString() {
		return "CachingAllocator[" + stats() + "]";
	}

	private record Counters(LongAdder hits, LongAdder misses) {
	}

}
