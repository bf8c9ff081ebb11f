package io.cudapool;

import java.util.List;
import java.util.concurrent.Future;
import java.util.function.IntFunction;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

import io.cudapool.driver.DeviceContext;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.HeapListener;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * What the library's other packages need of this one, kept off the types that users hold.
 *
 * @hidden
 */
@Internal
public final class Internals {

	private Internals() {
	}

	public static DeviceContext context(DevicePool pool) {
		return pool.device.context;
	}

	/** A device's pool, or an error that names the devices which have one. */
	public static DevicePool requirePool(CudaPools pools, int device) {
		return pools.require(device);
	}

	/** Throws unless the device takes new work. */
	public static void requireUsable(DevicePool pool) {
		pool.device.requireUsable();
	}

	/** Whether the pool had to create or map memory for a buffer. */
	public static boolean wasMiss(DeviceBuffer buffer) {
		return (buffer.flags & DeviceBuffer.MISS) != 0;
	}

	/**
	 * A buffer over memory that is not the heap's. An empty one never calls its disposer.
	 * @param access what each other device may do with it
	 */
	public static DeviceBuffer adopt(CudaStream home, long address, long bytes, Disposer disposer,
			IntFunction<PeerAccess> access) {
		Lease lease = new Lease(disposer);
		lease.access = access;
		return new DeviceBuffer(home, Block.foreign(home.cache, address, bytes, lease), bytes, 0);
	}

	/**
	 * Runs a host access while the buffer's memory cannot be freed.
	 * @param action given the work that is queued on the buffer so far
	 */
	public static <T extends @Nullable Object> T whileOpen(DeviceBuffer buffer, HostAccess<T> action) {
		buffer.pin();
		try {
			buffer.home.device.context.enter();
			try {
				return action.run(() -> pendingWork(buffer));
			}
			finally {
				buffer.home.device.context.exit();
			}
		}
		finally {
			buffer.unpin();
		}
	}

	private static @Nullable Fence pendingWork(DeviceBuffer buffer) {
		Lease lease = Lease.of(buffer.block);
		buffer.home.requireNoForeignCapture();
		Fence fence = Fence.add(null, buffer.home.timeline, buffer.home.stampNow());
		for (CudaStream user : (lease != null) ? lease.users() : List.<CudaStream>of()) {
			user.requireNoForeignCapture();
			fence = Fence.add(fence, user.timeline, user.stampNow());
		}
		return fence;
	}

	/**
	 * Has the pool's shutdown run an action, after all GPU work and on its own thread.
	 */
	public static void addCloser(DevicePool pool, Runnable closer) {
		pool.device.closers.add(closer);
	}

	/** Answers whether the action was still registered. */
	public static boolean removeCloser(DevicePool pool, Runnable closer) {
		return pool.device.closers.remove(closer);
	}

	public static ManagedAccount managedAccount(DevicePool pool) {
		return pool.device.shared.managed;
	}

	/** Counts that no reset lowers. */
	public static Counts counts(DevicePool pool) {
		return pool.device.tally.sinceStart(pool.device.heap.usage());
	}

	public static Counts pinnedCounts(CudaPools pools) {
		return pools.shared.pinned.counts();
	}

	public static Counts managedCounts(CudaPools pools) {
		return pools.shared.managed.counts();
	}

	/** Like the three below, a figure of the stats that can be read without a lock. */
	public static long usedBytes(DevicePool pool) {
		return pool.device.heap.used();
	}

	public static long reservedBytes(DevicePool pool) {
		return pool.device.heap.reserved();
	}

	public static long limitBytes(DevicePool pool) {
		return pool.device.heap.limit();
	}

	public static int waiting(DevicePool pool) {
		return pool.device.waiters.count();
	}

	/** Runs a task on the pools' own threads until it is cancelled. */
	public static Future<?> everySecond(CudaPools pools, Runnable task) {
		return pools.shared.background.everySecond(task);
	}

	/** How many waits have ended. */
	public static long waits(DevicePool pool) {
		return pool.device.waiters.waits();
	}

	public static long waitedNanos(DevicePool pool) {
		return pool.device.waiters.waitedNanos();
	}

	/** How many buffers have ever been suspected of leaking. */
	public static long leaksReported(DevicePool pool) {
		return pool.device.leaks.reported();
	}

	/** Every watched buffer that is open, suspect or not. */
	public static List<LeakReport> openBuffers(DevicePool pool) {
		return pool.device.leaks.reports(false);
	}

	/** The addresses of the open buffers that are marked long-lived. */
	public static List<Long> longLivedAddresses(DevicePool pool) {
		return pool.device.heap.describe((block, start, size, pending) -> {
			Lease lease = block.isTaken() ? Lease.of(block) : null;
			return (lease != null && lease.longLived) ? block.address() : 0L;
		}).stream().filter((address) -> address != 0).toList();
	}

	/**
	 * An unwatched buffer, in no tenant's budget, if there is room. Asks no hook, and
	 * counts no failure.
	 */
	public static @Nullable DeviceBuffer takeIfRoom(DevicePool pool, long bytes) {
		return pool.device.allocations.attempt(new Request(pool.defaultStream(), bytes, null, null)).buffer();
	}

	/** Throws what {@link DevicePool#setLimit} would, and changes nothing. */
	public static void checkLimit(DevicePool pool, MemorySize limit) {
		pool.device.setup.checkLimit(limit);
	}

	/** Sets the one listener. The streams' caches are off while there is one. */
	public static void setListener(DevicePool pool, @Nullable HeapListener listener) {
		pool.device.heap.setListener(listener);
	}

	/** Runs an action under the lock that the listener is called with. */
	public static <T> T withHeapLock(DevicePool pool, Supplier<T> action) {
		return pool.device.heap.locked(action);
	}

	/** The handle of a taken block's home stream. */
	public static long streamOf(Block block) {
		return ((CudaStream) block.cache().owner()).handle;
	}

	/** Leaves the chores to {@link #housekeep}, on a clock of the caller's. */
	public static CudaPools.Builder withManualClock(CudaPools.Builder builder, LongSupplier nanos) {
		builder.clock = nanos;
		builder.housekeeping = false;
		return builder;
	}

	public static void housekeep(DevicePool pool) {
		pool.device.trimmer.housekeep();
	}

	/** An access to a buffer's memory from the host. */
	@FunctionalInterface
	public interface HostAccess<T extends @Nullable Object> {

		T run(Supplier<@Nullable Fence> pendingWork);

	}

}
