package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.StreamGuard;
import io.cudapool.error.Internal;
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

	@Nullable Span block;

	@Nullable PageCredit pages;

	/** What is left of the promise to its run. Changed under the heap's lock. */
	volatile long promised;

	/** Whether it counts among the ledger's runs. Changed under the heap's lock. */
	boolean hasCredit;

	/** Changed under the admission's lock. */
	boolean hasLane;

	/** Counts the refusal that its run has met, as is due if the run gives up. */
	volatile @Nullable Runnable uncountedRefusal;

	private final Consumer<Grant> whenClosed;

	private final AtomicBoolean closed = new AtomicBoolean();

	private boolean vouches = true;

	Grant(Ticket ticket, Consumer<Grant> whenClosed) {
		this.arrival = ticket.arrival;
		this.need = ticket.need;
		this.whenClosed = whenClosed;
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
	 * What its taker keeps in use if it has to wait again: the caller's own holdings, the
	 * groups, the lane, and some bytes of its own.
	 */
	public List<Holding> holdings(LongSupplier ownBytes) {
		if (this.closed.get()) {
			return List.of();
		}
		List<Holding> holdings = new ArrayList<>(this.need.holdings);
		holdings.addAll(this.held);
		holdings.add(new Own(this, this.need.account, ownBytes, this.need.lanes));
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
				if (this.need.kind == Need.Kind.CREDIT) {
					this.whenClosed.accept(this);
				}
			}
		}
	}

	private record Own(Object owner, Account account, LongSupplier bytes, @Nullable Gate gate) implements Holding {

		@Override
		public long heldBytes() {
			return this.bytes.getAsLong();
		}

	}

}
