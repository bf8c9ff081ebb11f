package io.cudapool.driver.simulated;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

import io.cudapool.driver.Cuda;
import org.jspecify.annotations.Nullable;

/**
 * The unified address space, and the checks on each access that running work makes.
 * Addresses of freed allocations are not given out again, so a stale one always faults.
 */
final class AddressSpace {

	private static final long MAX_CLAIM = 1L << 47;

	private final Scheduler scheduler;

	private final Violations violations;

	private final TreeMap<Long, Region> regions = new TreeMap<>();

	private long next = 0x7000_0000_0000L;

	AddressSpace(Scheduler scheduler, Violations violations) {
		this.scheduler = scheduler;
		this.violations = violations;
	}

	static long roundUp(long value, long unit) {
		return (value + unit - 1) & -unit;
	}

	/** Fresh addresses, with a gap after them so that an overrun faults. */
	long claim(long bytes, long alignment) {
		if (bytes < 0 || bytes > MAX_CLAIM || alignment > MAX_CLAIM || this.next > Long.MAX_VALUE / 2) {
			throw new Refusal(Cuda.ERROR_OUT_OF_MEMORY, "out of addresses");
		}
		long address = roundUp(this.next, alignment);
		this.next = address + bytes + 1;
		return address;
	}

	void add(Region region) {
		this.regions.put(region.address, region);
	}

	boolean remove(Region region) {
		return this.regions.remove(region.address, region);
	}

	boolean overlaps(long address, long bytes) {
		Map.Entry<Long, Region> last = this.regions.lowerEntry(address + bytes);
		return last != null && last.getValue().end() > address;
	}

	List<Run> read(Work work, Engine engine, long address, long bytes) {
		List<Run> runs = new ArrayList<>();
		for (Slice piece : resolve(work, engine, address, bytes, false)) {
			piece.storage().read(piece.offset(), piece.bytes(), runs);
		}
		return runs;
	}

	void write(Work work, Engine engine, long address, List<Run> runs) {
		long bytes = 0;
		for (Run run : runs) {
			bytes += run.length;
		}
		int index = 0;
		long used = 0;
		for (Slice piece : resolve(work, engine, address, bytes, true)) {
			long done = 0;
			while (done < piece.bytes()) {
				Run run = runs.get(index);
				long length = Math.min(run.length - used, piece.bytes() - done);
				piece.storage().write(piece.offset() + done, run.slice(used, length));
				done += length;
				used += length;
				if (used == run.length) {
					index++;
					used = 0;
				}
			}
		}
	}

	private List<Slice> resolve(Work work, Engine engine, long address, long bytes, boolean write) {
		if (bytes < 0 || address + bytes < address) {
			throw violation(work, write, address, bytes, "that is out of bounds.");
		}
		List<Slice> pieces = new ArrayList<>(2);
		long at = address;
		while (at < address + bytes) {
			Map.Entry<Long, Region> entry = this.regions.floorEntry(at);
			if (entry == null || entry.getValue().end() <= at) {
				throw violation(work, write, address, bytes, "0x" + Long.toHexString(at)
						+ " is freed, unmapped or out of bounds. Keep memory until its work has ended.");
			}
			Region region = entry.getValue();
			String fault = fault(work, engine, region, write);
			if (fault != null) {
				throw violation(work, write, address, bytes, fault);
			}
			long length = Math.min(region.end(), address + bytes) - at;
			track(work, region, at, length, write);
			pieces.add(new Slice(region.storage, region.offsetOf(at), length));
			at += length;
		}
		return pieces;
	}

	private static @Nullable String fault(Work work, Engine engine, Region region, boolean write) {
		if (region.since > work.time()) {
			return "the range was freed or unmapped when, or after, the work was queued, and is other memory now.";
		}
		Device device = work.stream().context.device;
		int needed = write ? Cuda.ACCESS_READ_WRITE : Cuda.ACCESS_READ;
		boolean byOwner = engine == Engine.COPY && region.owner >= 0 && region.access[region.owner] >= needed;
		if (region.access[device.id] < needed && !byOwner) {
			return "device " + device.id + " has no access of that kind to the range. Grant it first.";
		}
		Stream single = region.attachedTo;
		boolean elsewhere = single != null && single != work.stream() && !single.destroyed;
		if (engine == Engine.KERNEL && !device.info.concurrentManagedAccess()
				&& (region.attachment == Cuda.ATTACH_HOST || elsewhere)) {
			return "the managed memory is attached to " + (elsewhere ? single : "the host") + ". Attach it first.";
		}
		return null;
	}

	/**
	 * Notes an access to the physical bytes, and fails if it races with an earlier one.
	 */
	void track(Work work, Region region, long address, long bytes, boolean write) {
		History history = region.storage.history;
		long offset = region.offsetOf(address);
		Stamp rival = history.access(offset, offset + bytes, write, work);
		if (history.needsPruning()) {
			history.prune(Math.min(work.time(), this.scheduler.oldestQueuedTime()));
		}
		if (rival != null) {
			throw violation(work, write, address, bytes, "that is a race with " + rival
					+ ", which touched the same bytes with no order between them. Make one wait for the other.");
		}
	}

	IllegalStateException violation(Work work, boolean write, long address, long bytes, String fault) {
		return this.violations.add(work.stamp() + (write ? " writes " : " reads ") + bytes + " bytes at 0x"
				+ Long.toHexString(address) + ", but " + fault);
	}

	/** Who makes an access. Copies cross devices without peer access; kernels do not. */
	enum Engine {

		COPY, KERNEL

	}

	private record Slice(Storage storage, long offset, long bytes) {
	}

}
