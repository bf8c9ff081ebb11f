package io.cudapool.engine.admission;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.function.LongSupplier;

import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.StreamGuard;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.Outcome.Kind;
import org.jspecify.annotations.Nullable;

/**
 * All that one ticket asked for. Its block and its page credit are the taker's to close.
 * Closing this gives back the groups, the credit and the lane.
 */
@Internal
public final class Grant implements AutoCloseable {

	/** The budgets or the groups have just changed, which the policy sees by now. */
	private static final Outcome OVERTAKEN = new Outcome(Kind.QUOTA, null, null);

	final Ticket ticket;

	/** The returns of its groups that were off the card. */
	final List<CompletableFuture<?>> restores = new ArrayList<>(0);

	private final List<Spillable> held = new ArrayList<>(0);

	private @Nullable Span block;

	private @Nullable PageCredit pages;

	/** What is left of the promise to its run. Changed under the heap's lock. */
	private volatile long promised;

	/** What was promised to, while it counts among the ledger's runs. Likewise. */
	private @Nullable RunCredit credit;

	/** Made ahead, since closing may meet a full Java heap. */
	@SuppressWarnings("UnnecessaryLambda")
	private final Runnable endOfCredit = () -> takeBack(Long.MAX_VALUE, 1);

	private final Sources sources;

	private final Consumer<Grant> endOfRun;

	private final AtomicBoolean closed = new AtomicBoolean();

	private boolean vouches = true;

	Grant(Ticket ticket, Sources sources, Consumer<Grant> endOfRun) {
		this.ticket = ticket;
		this.sources = sources;
		this.endOfRun = endOfRun;
	}

	/**
	 * Takes it all without waiting, and starts the restores that it has paid for.
	 * @return null, or the refusal, after which the caller discards it
	 */
	@Nullable Outcome fill() {
		Map<Spillable, PageCredit> paid = new LinkedHashMap<>();
		try {
			for (Spillable group : this.ticket.wanted) {
				if (group.isAway()) {
					PageCredit forGroup = new PageCredit(this.sources, group.account());
					paid.put(group, forGroup);
					Outcome refusal = forGroup.add(group.missingBytes());
					if (refusal != null) {
						return refusal;
					}
				}
			}
			Outcome refusal = (this.ticket.block != null) ? takeBlock(this.ticket.block) : takeCredit();
			if (refusal != null) {
				return refusal;
			}
			// Last, since a hold counts as a use, and its end starts another pass.
			for (Spillable group : this.ticket.wanted) {
				boolean holds = group.hold(this.ticket.use, this.ticket.asker) && this.held.add(group);
				if (!holds || (group.isAway() && !paid.containsKey(group))) {
					return OVERTAKEN;
				}
			}
			for (Spillable group : List.copyOf(paid.keySet())) {
				this.restores.add(group.restore(Objects.requireNonNull(paid.get(group)),
						() -> holdings(() -> Math.max(this.ticket.bytes, this.promised))));
				paid.remove(group);
			}
			return null;
		}
		finally {
			paid.values().forEach(PageCredit::close);
		}
	}

	private @Nullable Outcome takeCredit() {
		if (this.ticket.isRun) {
			return this.sources.heap().locked(this::promise) ? null : OVERTAKEN;
		}
		this.pages = new PageCredit(this.sources, this.ticket.account);
		return this.pages.add(this.ticket.bytes);
	}

	/** Promises its run what there is room for, if that is enough. */
	private boolean promise() {
		Ledger ledger = this.ticket.account.ledger;
		long room = Math.max(0, ledger.room(this.ticket.account, ledger.used));
		if (this.ticket.bytes <= room) {
			this.promised = Math.min(this.ticket.expected, room);
			this.credit = Objects.requireNonNull(this.ticket.credit);
			this.credit.promise(this.promised, 1);
		}
		return this.credit != null;
	}

	private @Nullable Outcome takeBlock(Request request) {
		StreamGuard guard = request.stream().guard;
		if (guard == null) {
			return attempt(request);
		}
		return guard.<@Nullable Outcome>guarded(() -> {
			// Its owner has had the stream to itself since the request was checked.
			if (this.ticket.hasLeft() || guard.isReturned()) {
				throw request.stream().closed();
			}
			guard.requireUsable();
			Outcome refusal = attempt(request);
			if (refusal == null) {
				// The memory may have to go back after the stream is gone.
				this.sources.releases().cover(block());
			}
			return refusal;
		});
	}

	private @Nullable Outcome attempt(Request request) {
		@Nullable Outcome[] refusal = { null };
		this.block = this.sources.blocks().apply(request, (outcome) -> refusal[0] = outcome);
		return refusal[0];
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

	/** Takes back promised bytes that its run is about to ask for in another way. */
	public void lowerCredit(long bytes) {
		this.sources.heap().run(() -> takeBack(bytes, 0));
	}

	/**
	 * Takes all its credit back, as when its run is about to hand in a ticket and so can
	 * no longer be counted on. It makes no pass.
	 */
	public void endCredit() {
		this.sources.heap().run(this.endOfCredit);
	}

	private void takeBack(long bytes, int runs) {
		RunCredit from = this.credit;
		if (from != null) {
			long less = Math.min(bytes, this.promised);
			this.promised = promised() - less;
			this.credit = (runs == 0) ? from : null;
			from.promise(-less, -runs);
		}
	}

	/**
	 * What its taker keeps in use if it has to wait again: the caller's own holdings, the
	 * groups, the lane, and some bytes of its own.
	 */
	public List<Holding> holdings(LongSupplier ownBytes) {
		if (this.closed.get()) {
			return List.of();
		}
		List<Holding> holdings = new ArrayList<>(this.ticket.holdings);
		this.held.forEach((group) -> holdings.add(group.holding()));
		holdings.add(new Holding(this, this.ticket.account, ownBytes, false, this.ticket.lanes));
		return holdings;
	}

	/** The caller has that stream's guard. */
	void forgetIn(StreamGuard guard) {
		if (this.block != null && this.vouches) {
			this.vouches = false;
			guard.forget(this.block.block());
		}
	}

	/** Gives back all of a grant that never reached its taker, and logs any failure. */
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
			if (this.ticket.isRun) {
				this.endOfRun.accept(this);
			}
		}
	}

	/**
	 * Where grants come from.
	 *
	 * @param blocks tries for one block without blocking, and returns it or tells of the
	 * refusal
	 */
	public record Sources(Heap heap, Releases releases, BiFunction<Request, Consumer<Outcome>, @Nullable Span> blocks) {
	}

}
