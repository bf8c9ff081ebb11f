package io.cudapool.engine.spill;

import java.lang.System.Logger.Level;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Executor;
import java.util.function.Consumer;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.PageCredit;
import io.cudapool.engine.base.Closers;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.Modules;
import io.cudapool.engine.stream.Streams;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.Internal;
import io.cudapool.order.Completions;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * The driver calls that make, move and free extents. They block, and are made with no
 * lock held. Each is recorded as it succeeds, so a failed move can be undone or tried
 * again.
 */
@Internal
public final class Mover {

	final Fingerprints fingerprints;

	final Executor threads;

	private final Lifecycle device;

	private final Completions completions;

	private final Streams streams;

	private final Releases releases;

	private final HostStore store;

	private final Map<Integer, Integer> peerFlags;

	private final Runnable emptyCache;

	public Mover(Lifecycle device, Modules modules, Streams streams, Releases releases, HostStore store,
			Map<Integer, Integer> peerFlags, Runnable emptyCache, Completions completions, Executor threads) {
		this.device = device;
		this.fingerprints = new Fingerprints(device, modules, streams);
		this.streams = streams;
		this.releases = releases;
		this.store = store;
		this.peerFlags = peerFlags;
		this.emptyCache = emptyCache;
		this.completions = completions;
		this.threads = threads;
	}

	/** Whether some work has ended. If not, a mover runs an action once it has. */
	boolean isOver(@Nullable Fence work, @Nullable Runnable afterwards) {
		try {
			if (Fence.isOver(work)) {
				return true;
			}
		}
		catch (CudaDriverException ex) {
			Log.at(Level.DEBUG, "Could not tell whether a spill group's work has ended", ex);
		}
		if (afterwards != null) {
			this.completions.whenPassed(work, () -> this.threads.execute(afterwards));
		}
		return false;
	}

	/** A resident extent, paid for out of some credit. */
	Extent create(long size, PageCredit credit, Account account) {
		Extent extent = this.device.context.call((driver) -> {
			Extent created = new Extent(driver.reserveAddresses(size, HostStore.CHUNK), size);
			Runnable closer = () -> this.device.context.run((last) -> free(created, last));
			created.closer = closer;
			this.device.closers.add(closer, Closers.Phase.SPILL_GROUPS);
			return created;
		});
		try {
			map(extent, credit);
			return extent;
		}
		catch (RuntimeException | Error ex) {
			Log.quietly("Undoing the growth of a spill group", () -> destroy(extent, account));
			throw ex;
		}
	}

	/** Frees an extent that no work uses, and that has no copy on the host. */
	void destroy(Extent extent, Account account) {
		this.device.unlessBroken(() -> {
			unmap(extent, account);
			twice((driver) -> free(extent, driver));
		});
	}

	private void free(Extent extent, DriverCalls driver) {
		release(extent, driver);
		driver.freeAddresses(extent.address, extent.size);
		this.device.closers.remove(Objects.requireNonNull(extent.closer));
	}

	/** Copies extents to the host, and returns once they are there. */
	void copyOut(List<Extent> extents) {
		StreamWork.onOwnStream(this.streams, (work) -> {
			for (Extent extent : extents) {
				if (extent.chunks == null) {
					extent.chunks = this.store.take(extent.size, this.device);
				}
				copy(work, extent, false);
			}
		});
	}

	/**
	 * Gives extents pages, and fills them from the host, or else with zeros. Each copy
	 * runs while the next extent is mapped.
	 */
	void bringIn(List<Extent> extents, PageCredit credit, boolean copied) {
		StreamWork.onOwnStream(this.streams, (work) -> {
			for (Extent extent : extents) {
				map(extent, credit);
				if (copied) {
					copy(work, extent, true);
				}
				else {
					work.queue((driver) -> driver.fill(extent.address, (byte) 0, extent.size, work.handle()));
				}
			}
		});
	}

	/** Takes away the page of an extent that no work uses, and refunds it. */
	void unmap(Extent extent, Account account) {
		if (extent.page != 0) {
			twice((driver) -> release(extent, driver));
			this.releases.refundRoom(extent.size, account);
		}
	}

	private static void release(Extent extent, DriverCalls driver) {
		if (extent.mapped) {
			driver.unmap(extent.address, extent.size);
			extent.mapped = false;
		}
		if (extent.page != 0) {
			driver.releasePage(extent.page);
			extent.page = 0;
		}
	}

	private void map(Extent extent, PageCredit credit) {
		if (extent.page == 0) {
			if (!tryCreatePage(extent)) {
				this.emptyCache.run();
			}
			if (extent.page == 0 && !tryCreatePage(extent)) {
				throw new CudaOutOfMemoryException(Reason.OTHER_PROCESS, extent.size, "Cannot give a spill group "
						+ Text.bytes(extent.size) + " on device " + this.device.id()
						+ ": the device is full below the pool's limit. Find what else uses it with nvidia-smi, or lower"
						+ " cuda.pool.limit to this process's share.");
			}
			credit.spend(extent.size);
		}
		this.device.context.run((driver) -> {
			if (!extent.mapped) {
				driver.map(extent.address, extent.size, extent.page);
				extent.mapped = true;
			}
			this.device.context.grantAccess(driver, extent.address, extent.size, this.peerFlags);
		});
	}

	private boolean tryCreatePage(Extent extent) {
		try {
			this.device.context.run((driver) -> extent.page = driver.createPage(this.device.id(), extent.size));
			return true;
		}
		catch (CudaDriverException ex) {
			if (ex.code() != Cuda.ERROR_OUT_OF_MEMORY) {
				throw ex;
			}
			return false;
		}
	}

	/**
	 * One call for each run of neighbouring chunks.
	 */
	private void copy(StreamWork work, Extent extent, boolean in) {
		long[] chunks = Objects.requireNonNull(extent.chunks);
		int first = 0;
		for (int next = 1; next <= chunks.length; next++) {
			if (next == chunks.length || !this.store.follows(chunks[next - 1], chunks[next])) {
				long onDevice = extent.address + first * HostStore.CHUNK;
				long onHost = chunks[first];
				long bytes = (next - first) * HostStore.CHUNK;
				work.queue(
						(driver) -> driver.copy(in ? onDevice : onHost, in ? onHost : onDevice, bytes, work.handle()));
				first = next;
			}
		}
	}

	private void twice(Consumer<DriverCalls> call) {
		DeviceContext.twice(() -> {
			this.device.context.run(call);
			return true;
		});
	}

}
