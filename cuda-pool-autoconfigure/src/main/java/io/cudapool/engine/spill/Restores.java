package io.cudapool.engine.spill;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.PageCredit;
import io.cudapool.engine.admission.Spillable.Place;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.error.Internal;
import io.cudapool.order.Fence;

/**
 * Brings groups back onto the card, on credit that a grant has paid: from their copies on
 * the host, or through their reload functions. Each function gets a thread of its own,
 * since it is users' code and may never return.
 */
@Internal
public final class Restores {

	/** On a reload function's thread, what waits for that function. */
	private static final ThreadLocal<Supplier<List<Holding>>> WAITING = ThreadLocal.withInitial(() -> List::of);

	final Traffic traffic = new Traffic();

	private final GroupTable table;

	private final Mover mover;

	private final Background background;

	Restores(GroupTable table, Mover mover, Background background) {
		this.table = table;
		this.mover = mover;
		this.background = background;
	}

	/** What stays in use until this thread's reload function returns, on any device. */
	public static List<Holding> heldByThisThread() {
		return WAITING.get().get();
	}

	CompletableFuture<?> start(Group group, PageCredit credit, Supplier<List<Holding>> waiting) {
		boolean copied = this.table.locked(() -> {
			group.state = Place.RETURNING;
			return group.copied;
		});
		try {
			return CompletableFuture.runAsync(() -> bringBack(group, credit, waiting),
					copied ? this.mover.threads : this.background::execute);
		}
		catch (RuntimeException | Error ex) {
			group.state = Place.AWAY;
			throw ex;
		}
	}

	private void bringBack(Group group, PageCredit credit, Supplier<List<Holding>> waiting) {
		long start = System.nanoTime();
		boolean back = false;
		try {
			// A reload function may need what is left of the credit.
			try (credit) {
				// A return that failed may have left both its pages and its work.
				Fence.await(this.table.locked(() -> group.work));
				this.mover.bringIn(group.copyOfExtents(), credit, group.copied);
			}
			if (!group.copied) {
				reload(group, waiting);
			}
			this.traffic.count(group.size, start);
			back = true;
		}
		finally {
			if (!back) {
				Log.quietly("Undoing the return of a spill group", () -> undo(group));
			}
			group.settle(back ? Place.RESIDENT : Place.AWAY, !back || group.keepsCopy);
		}
	}

	private void reload(Group group, Supplier<List<Holding>> waiting) {
		Runnable function = group.reload;
		if (function == null || group.size == 0) {
			return;
		}
		List<Holding> own = List.of(group.holding(), new Holding(new Object(), group.account, () -> 0, false, group));
		WAITING.set(() -> Stream.concat(waiting.get().stream(), own.stream()).toList());
		group.reloader = Thread.currentThread();
		try {
			function.run();
		}
		finally {
			group.reloader = null;
			WAITING.remove();
		}
		// Its users are ordered with their buffers' home streams, but not with the
		// function's own.
		Fence.await(this.table.locked(() -> group.work));
	}

	private void undo(Group group) {
		this.table.device.unlessBroken(() -> {
			Fence.outlast(this.table.locked(() -> group.work));
			Cleanup.each(group.copyOfExtents(), (extent) -> this.mover.unmap(extent, group.account));
		});
	}

}
