package io.cudapool.engine.admission;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.LongSupplier;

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
public final class Grant implements AutoCloseable {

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

	/** Needs the heap's lock. Made ahead, since closing may meet a full Java heap. */
	final Runnable endOfCredit = () -> takeBack(Long.MAX_VALUE, true);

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

	/** Takes back promised bytes that its run is about to ask for in another way. */
	public void lowerCredit(long bytes) {
		this.heap.run(() -> takeBack(bytes, false));
	}

	/**
	 * Takes back up to that many of its promised bytes.
	 * @param last whether others may no longer count on its run's ending
	 */
	private void takeBack(long bytes, boolean last) {
		long less = Math.min(bytes, this.promised);
		if (this.hasCredit) {
			this.promised = promised() - less;
			this.hasCredit = !last;
			Objects.requireNonNull(this.need.credit).promise(-less, last ? -1 : 0);
		}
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

	/**
	 * Gives back all of a grant that never reached its taker, and logs a failure to do
	 * so. Needs every lock off.
	 */
	void discard() {
		try (Grant unused = this; PageCredit unusedPages = this.pages) {
			if (this.block != null) {
				this.block.releases().discard(this.block);
			}
		}
		catch (RuntimeException | Error ex) {
			Log.at(Level.WARNING, "Giving back an unused grant failed", ex);
		}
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
			for (int i = 0; i < this.held.size(); i++) {
				try {
					this.held.get(i).release(null);
				}
				catch (RuntimeException | Error ex) {
					Log.at(Level.WARNING, "Letting go of a spill group failed", ex);
				}
			}
			if (this.need.isRun) {
				this.giveBack.accept(this);
			}
		}
	}

}
