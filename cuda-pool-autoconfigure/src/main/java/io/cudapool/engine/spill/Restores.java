package io.cudapool.engine.spill;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.PageCredit;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.spill.Group.State;
import io.cudapool.order.Fence;

/**
 * Brings groups back onto the card, on credit that a grant has paid: from their copies on
 * the host, or through their reload functions. Each function gets a thread of its own,
 * since it is users' code and may never return.
 */
final class Restores {

	/** On a reload function's thread, what waits for that function. */
	private static final ThreadLocal<Supplier<List<Holding>>> WAITING = ThreadLocal.withInitial(() -> List::of);

	final Traffic traffic = new Traffic();

	private final GroupTable table;

	private final Sweeper sweeper;

	private final Background background;

	Restores(Sweeper sweeper, Background background) {
		this.table = sweeper.table;
		this.sweeper = sweeper;
		this.background = background;
	}

	/** What stays in use until this thread's reload function returns, on any device. */
	static List<Holding> heldByThisThread() {
		return WAITING.get().get();
	}

	CompletableFuture<?> start(Group group, PageCredit credit, Supplier<List<Holding>> waiting) {
		boolean copied = this.table.locked(() -> {
			group.state = State.RETURNING;
			return group.copied;
		});
		try {
			return CompletableFuture.runAsync(() -> bringBack(group, credit, waiting),
					copied ? this.sweeper.threads : this.background::execute);
		}
		catch (RuntimeException | Error ex) {
			group.state = State.AWAY;
			throw ex;
		}
	}

	private void bringBack(Group group, PageCredit credit, Supplier<List<Holding>> waiting) {
		long start = System.nanoTime();
		boolean[] back = { false };
		try {
			// A reload function may need what is left of the credit.
			try (credit) {
				this.sweeper.mover.bringIn(extentsOf(group), credit, group.copied);
			}
			if (!group.copied) {
				reload(group, waiting);
			}
			this.traffic.count(group.size, start);
			back[0] = true;
		}
		finally {
			if (!back[0]) {
				Log.quietly("Undoing the return of a spill group", () -> undo(group));
			}
			this.table.run(() -> {
				if (back[0] && !group.keepsCopy) {
					this.table.forgetHostCopy(group);
				}
				group.state = back[0] ? State.RESIDENT : State.AWAY;
				this.table.refile(group);
			});
			this.sweeper.settle(group);
		}
	}

	private List<Extent> extentsOf(Group group) {
		return this.table.locked(() -> List.copyOf(group.extents));
	}

	private void reload(Group group, Supplier<List<Holding>> waiting) {
		Runnable function = group.reload;
		if (function == null || group.size == 0) {
			return;
		}
		List<Holding> own = List.of(group, new Holding.AtGate(new Object(), group.account, group));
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
			Cleanup.each(extentsOf(group), (extent) -> this.sweeper.mover.unmap(extent, group.account));
		});
	}

}
