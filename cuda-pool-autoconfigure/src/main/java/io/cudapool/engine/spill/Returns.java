package io.cudapool.engine.spill;

import java.util.List;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Group.State;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * Brings groups back onto the card: from their copies on the host, or through their
 * reload functions.
 */
final class Returns {

	private final Groups groups;

	Returns(Groups groups) {
		this.groups = groups;
	}

	/**
	 * Starts to bring a group back, unless somebody else has. It closes the room either
	 * way.
	 */
	void start(Group group, @Nullable Span room) {
		List<Gathering> wanters = this.groups.locked(() -> {
			if (group.state != State.AWAY || group.closed
					|| group.size - group.residentBytes() > ((room != null) ? room.size() : 0)) {
				return null;
			}
			group.state = State.RETURNING;
			return List.copyOf(group.wanters);
		});
		if (wanters != null) {
			this.groups.threads.execute(() -> bringBack(group, room));
			// They need no room of their own for it any more.
			wanters.forEach((wanter) -> wanter.moved(null));
		}
		else if (room != null) {
			room.close();
		}
	}

	private void bringBack(Group group, @Nullable Span room) {
		long start = System.nanoTime();
		List<Extent> extents = this.groups.locked(() -> List.copyOf(group.extents));
		Throwable failure = null;
		try {
			this.groups.mover.bringIn(extents, room, group.account, group.copied);
			if (!group.copied) {
				// The function may need what is left of the room.
				giveBack(room);
				reload(group);
			}
			else if (!group.leftUnchanging) {
				this.groups.locked(() -> {
					this.groups.departures.forgetHostCopy(group);
					return true;
				});
			}
			this.groups.restores.count(group.size, start);
		}
		catch (Throwable ex) {
			// A function in another language may throw checked exceptions.
			failure = ex;
			Log.quietly("Undoing the return of " + group, () -> undo(group, extents));
		}
		finally {
			giveBack(room);
			this.groups.settle(group, (failure != null) ? State.AWAY : State.RESIDENT, failure);
		}
	}

	private static void giveBack(@Nullable Span room) {
		if (room != null) {
			Log.quietly("Giving back unused room", room::close);
		}
	}

	private void reload(Group group) {
		Runnable reload = group.reload;
		if (reload != null && group.size > 0) {
			Reloads.run(group, reload);
			// Its users are ordered with their buffers' home streams, but not with the
			// function's own.
			Fence.await(this.groups.locked(() -> group.work));
		}
	}

	private void undo(Group group, List<Extent> extents) {
		this.groups.device.unlessBroken(() -> {
			Fence.outlast(this.groups.locked(() -> group.work));
			Cleanup.each(extents, (extent) -> this.groups.mover.unmap(extent, group.account));
		});
	}

}
