package io.cudapool.engine.spill;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.BooleanSupplier;
import java.util.function.UnaryOperator;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.PageCredit;
import io.cudapool.engine.admission.Refusals;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Spillable.Use;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.admission.Waiting;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Disposer;
import io.cudapool.engine.memory.Lease;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Cuts a group's buffers from its extents. It adds an extent when none has room, and
 * frees one that has no buffer once its work has ended.
 */
@Internal
public final class Extents {

	/**
	 * A new extent is at least this share of its group, up to a size, so that little is
	 * wasted and few pages are needed.
	 */
	private static final int SHARE = 8;

	private static final long LARGEST_SHARED = 64L << 20;

	private final GroupTable table;

	private final Mover mover;

	private final Releases releases;

	private final Waiting waiting;

	private final Refusals refusals;

	/** Whether new memory must be zeroed. */
	private final BooleanSupplier zeroing;

	public Extents(GroupTable table, Mover mover, Releases releases, Waiting waiting, Refusals refusals,
			BooleanSupplier zeroing) {
		this.table = table;
		this.mover = mover;
		this.releases = releases;
		this.waiting = waiting;
		this.refusals = refusals;
		this.zeroing = zeroing;
	}

	Span allocate(Group group, DeviceStream home, long bytes, UnaryOperator<Ticket> terms) {
		group.requireOpen();
		this.refusals.check(new Request(home, bytes, group.account), false);
		requireGrowable(group);
		if (bytes == 0) {
			return empty(group, home);
		}
		group.groups.hold(List.of(group), Use.FILLING, terms);
		try {
			// It may have been marked, and copied for good, while this waited.
			requireGrowable(group);
			Span buffer = cut(group, home, bytes, null);
			return prepare(group, (buffer != null) ? buffer : grow(group, home, bytes, terms));
		}
		finally {
			group.release(null);
		}
	}

	/** A buffer of no bytes, which closes with its group all the same. */
	private Span empty(Group group, DeviceStream home) {
		return this.table.locked(() -> {
			group.requireOpen();
			Span buffer = this.releases.adopt(home, 0, 0, null, null);
			group.empties.removeIf(Span::isClosed);
			group.empties.add(buffer);
			return buffer;
		});
	}

	private static void requireGrowable(Group group) {
		if (group.unchanging || group.isReloadingHere()) {
			throw new IllegalStateException("Cannot allocate in " + group + ", which "
					+ (group.unchanging ? "was marked unchanging" : "is being reloaded")
					+ ". Allocate all its buffers first.");
		}
	}

	private Span grow(Group group, DeviceStream home, long bytes, UnaryOperator<Ticket> terms) {
		long unit = Math.max(HostStore.CHUNK, this.table.device.context.device().pageGranularityBytes());
		long least = Block.alignUp(bytes, unit);
		long wanted = Block.alignUp(Math.min(LARGEST_SHARED, group.size / SHARE), unit);
		// A group comes back whole, so all of it must fit at once.
		this.refusals.requireWithinCeiling(group.account, group.size + least);
		Ticket ticket = terms.apply(Ticket.pages(group.account, least)).alsoHolding(group.holding());
		Extent extent;
		try (PageCredit credit = this.waiting.await(ticket).pages()) {
			boolean larger = wanted > least && !this.waiting.isOccupied() && credit.tryAdd(wanted - least);
			extent = this.mover.create(larger ? wanted : least, credit, group.account);
		}
		return Objects.requireNonNull(cut(group, home, bytes, extent));
	}

	/** A buffer from the first extent that has room, starting with a new one. */
	private @Nullable Span cut(Group group, DeviceStream home, long bytes, @Nullable Extent added) {
		long size = Block.alignUp(bytes, Block.ALIGNMENT);
		return this.table.locked(() -> {
			if (added != null) {
				group.extents.add(added);
				group.size = group.size() + added.size;
				this.table.refile(group);
			}
			group.requireOpen();
			for (Extent extent : (added != null) ? List.of(added) : group.extents) {
				long offset = extent.ranges.cut(size);
				if (offset >= 0) {
					Part part = new Part(this, group, extent, offset, size);
					Span buffer = this.releases.adopt(home, extent.address + offset, bytes, part, null);
					Lease.attachTo(buffer.block()).residency = group;
					group.buffers.put(part, buffer);
					return buffer;
				}
			}
			return null;
		});
	}

	private Span prepare(Group group, Span buffer) {
		Fence earlier = this.table.locked(() -> group.freed);
		if (earlier != null || this.zeroing.getAsBoolean()) {
			try (StreamWork work = new StreamWork(buffer.home())) {
				work.requireNoCapture("allocate");
				Fence.orderBefore(earlier, work.stream.timeline);
				if (this.zeroing.getAsBoolean()) {
					work.zero(buffer);
				}
			}
			catch (RuntimeException | Error ex) {
				buffer.close();
				throw ex;
			}
		}
		return buffer;
	}

	/** Frees the extents that have no buffer. A moving group is swept when it settles. */
	void sweep(Group group) {
		List<Extent> empty = new ArrayList<>();
		Fence work = this.table.locked(() -> {
			if (!group.isMoving()) {
				forgetUnusedHostCopies(group);
				if (!group.closed || group.holds == 0) {
					group.extents.removeIf((extent) -> extent.ranges.isAllFree() && empty.add(extent));
					group.size = group.size() - empty.stream().mapToLong((extent) -> extent.size).sum();
					this.table.freeing.add(group.account, Extent.residentBytes(empty));
				}
				this.table.refile(group);
			}
			return group.work;
		});
		if (empty.isEmpty()) {
			return;
		}
		long freeing = Extent.residentBytes(empty);
		Runnable destroy = () -> {
			try {
				Cleanup.each(empty, (extent) -> this.mover.destroy(extent, group.account));
			}
			finally {
				this.table.run(() -> this.table.freeing.add(group.account, -freeing));
				this.table.noteIdle(group);
			}
		};
		this.table.device.unlessBroken(() -> {
			if (this.mover.isOver(work, () -> Log.quietly("Freeing a part of " + group, destroy))) {
				destroy.run();
			}
		});
	}

	/**
	 * Only moves use host copies, so these wait for no hold, work or buffer, which on a
	 * failed device may never end. A failure stops the copy of a move, but a shutdown may
	 * leave it running.
	 */
	private void forgetUnusedHostCopies(Group group) {
		if (!this.table.device.isClosed()) {
			group.extents.stream()
				.filter((extent) -> group.closed || extent.ranges.isAllFree())
				.forEach((extent) -> extent.forgetHostCopy(this.table.store));
		}
	}

	/** One buffer's range. */
	private record Part(Extents extents, Group group, Extent extent, long offset, long size) implements Disposer {
		@Override
		@Internal
		public void dispose(@Nullable Fence pending) {
			boolean emptied = this.extents.table.locked(() -> {
				this.group.work = Fence.union(this.group.work, pending);
				this.group.freed = Fence.union(this.group.freed, pending);
				if (this.group.buffers.containsKey(this)) {
					this.extent.ranges.giveBack(this.offset, this.size);
					this.group.buffers.remove(this);
				}
				return this.extent.ranges.isAllFree();
			});
			if (emptied) {
				this.extents.sweep(this.group);
			}
		}

		@Override
		public boolean isRepeatable() {
			return true;
		}

	}

}
