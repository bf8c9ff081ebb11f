package io.cudapool.engine.spill;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Executor;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Spillable.Place;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.order.Completions;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Frees the extents that have no buffer, once their work has ended. A group that is
 * moving is swept when it settles.
 */
@Internal
public final class Sweeper {

	final GroupTable table;

	final Mover mover;

	private final Completions completions;

	final Executor threads;

	public Sweeper(GroupTable table, Mover mover, Completions completions, Background background) {
		this.table = table;
		this.mover = mover;
		this.completions = completions;
		this.threads = background.movers();
	}

	/**
	 * Ends a move, and tells whoever waits for the group or its room.
	 * @param keepsCopy whether its copy on the host is still wanted
	 */
	void settle(Group group, Place place, boolean keepsCopy) {
		this.table.run(() -> {
			if (!keepsCopy) {
				this.table.forgetHostCopy(group);
			}
			this.table.leaving.add(group.account, (group.state == Place.LEAVING) ? -group.size : 0);
			group.state = place;
			this.table.refile(group);
		});
		group.wanters.forEach(Runnable::run);
		this.table.noteIdle(group);
		Log.quietly("Freeing the unused parts of a spill group", () -> sweep(group));
	}

	void sweep(Group group) {
		List<Extent> empty = new ArrayList<>();
		Fence work = this.table.locked(() -> {
			if (group.state == Place.RESIDENT || group.state == Place.AWAY) {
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
			if (isOver(work, () -> Log.quietly("Freeing a part of " + group, destroy))) {
				destroy.run();
			}
		});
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

}
