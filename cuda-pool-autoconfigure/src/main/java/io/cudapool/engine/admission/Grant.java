package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.StreamGuard;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import org.jspecify.annotations.Nullable;

/**
 * What one ticket was given. Its block and its page credit are the taker's to close.
 * Closing this gives back the groups, the credit and the lane.
 */
@Internal
public final class Grant implements AutoCloseable, Supplier<Grant> {

	final long arrival;

	final Need need;

	/** The groups that it holds. */
	final List<Spillable> held = new ArrayList<>(0);

	/** Those of them that it is bringing back. */
	final List<CompletableFuture<?>> restores = new ArrayList<>(0);

	@Nullable Span block;

	@Nullable PageCredit pages;

	/** What is left of the promise to its run. Changed under the heap's lock. */
	private volatile long promised;

	/** Whether it counts among the ledger's runs. Changed under the heap's lock. */
	private boolean hasCredit;

	/** Changed under the admission's lock. */
	boolean hasLane;

	/** Counts the refusal that its run has met, as is due if the run gives up. */
	volatile @Nullable Runnable uncountedRefusal;

	private final Heap heap;

	private final Consumer<Grant> giveBack;

	private final AtomicBoolean closed = new AtomicBoolean();

	private boolean vouches = true;

	Grant(Ticket ticket, Heap heap, Consumer<Grant> giveBack) {
		this.arrival = ticket.arrival;
		this.need = ticket.need;
		this.heap = heap;
		this.giveBack = giveBack;
	}

	/** It is its own ticket's outcome. */
	@Override
	public Grant get() {
		return this;
	}

	public Span block() {
		return Objects.requireNonNull(this.block);
	}

	public PageCredit pages() {
		return Objects.requireNonNull(this.pages);
	}

	public long promised() {
		return this.promised;
	}

	/**
	 * Promises its run what there is room for, if that is enough. Needs the heap's lock.
	 */
	boolean promise() {
		Ledger ledger = this.need.account.ledger;
		long room = Math.max(0, ledger.room(this.need.account, ledger.used));
		this.hasCredit = this.need.bytes <= room;
		if (this.hasCredit) {
			this.promised = Math.min(this.need.expected, room);
			Objects.requireNonNull(this.need.credit).promise(this.promised, 1);
		}
		return this.hasCredit;
	}

	/**
	 * Takes back up to that many of its promised bytes.
	 * @param last whether others may no longer count on its run's ending
	 */
	public void lowerCredit(long bytes, boolean last) {
		this.heap.run(() -> {
			long less = Math.min(bytes, this.promised);
			if (this.hasCredit) {
				this.promised = promised() - less;
				this.hasCredit = !last;
				Objects.requireNonNull(this.need.credit).promise(-less, last ? -1 : 0);
			}
		});
	}

	/** Gives back the credit of a run that must wait, and so cannot be counted on. */
	public void endCredit() {
		this.giveBack.accept(this);
	}

	boolean isClosed() {
		return this.closed.get();
	}

	/**
	 * What its taker keeps in use if it has to wait again: the caller's own holdings, the
	 * groups, the lane, and some bytes of its own.
	 */
	public List<Holding> holdings(LongSupplier ownBytes) {
		if (this.closed.get()) {
			return List.of();
		}
		List<Holding> holdings = new ArrayList<>(this.need.holdings);
		holdings.addAll(this.held);
		holdings.add(new Holding.Of(this, this.need.account, ownBytes, false, this.need.lanes));
		return holdings;
	}

	/** The caller has that stream's guard. */
	void forgetIn(StreamGuard guard) {
		if (this.block != null && this.vouches) {
			this.vouches = false;
			guard.forget(this.block.block());
		}
	}

	/** Gives back all of a grant that never reached its taker. Needs every lock off. */
	void discard() {
		try (PageCredit unused = this.pages) {
			if (this.block != null) {
				this.block.releases().discard(this.block);
			}
		}
		finally {
			close();
		}
	}

	/** Closes it for a run that queues again, and so has not failed. */
	void closeForRetry() {
		this.uncountedRefusal = null;
		close();
	}

	/**
	 * Leaves the holds on its groups for the taker to release, in place of closing it.
	 */
	public void handOverGroups() {
		this.closed.set(true);
	}

	/** The work on its groups has ended. Closing again does nothing. */
	@Override
	public void close() {
		if (this.closed.compareAndSet(false, true)) {
			Runnable count = this.uncountedRefusal;
			if (count != null) {
				Log.quietly("Counting a refusal", count);
			}
			try {
				Cleanup.each(this.held, (group) -> group.release(null));
			}
			finally {
				if (this.need.isRun) {
					this.giveBack.accept(this);
				}
			}
		}
	}

}
