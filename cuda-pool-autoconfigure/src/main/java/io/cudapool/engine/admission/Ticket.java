package io.cudapool.engine.admission;

import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Supplier;

import io.cudapool.engine.stream.StreamGuard;
import org.jspecify.annotations.Nullable;

/**
 * A need that has been handed in. The package's description has its states.
 */
final class Ticket extends Claim {

	final Need need;

	final Thread asker = Thread.currentThread();

	/**
	 * Gives the grant, or throws the refusal. Whoever takes the outcome asks it, so that
	 * no pass or timer writes a message.
	 */
	final CompletableFuture<Supplier<Grant>> outcome = new CompletableFuture<>();

	/** Among the wanters of its groups, until it has an outcome. */
	final Runnable onMove;

	/** Set by the pass that takes its need, before it leaves the queue. */
	volatile @Nullable Grant grant;

	/** Whether users see it among the waiting. */
	final AtomicBoolean reported = new AtomicBoolean();

	/** Whether its first pass is over. */
	volatile boolean tried;

	private final AtomicReference<State> state = new AtomicReference<>(State.NEW);

	Ticket(Need need, long arrival, Consumer<Ticket> onMove) {
		super(need.account, !need.queues ? Rank.UNQUEUED : need.holdings.isEmpty() ? Rank.NEWCOMER : Rank.HOLDER,
				arrival, need.bytes, need.expected,
				need.groups.stream().filter((group) -> !group.isReloadedBy(Thread.currentThread())).toList(),
				need.lanes);
		this.need = need;
		this.onMove = () -> onMove.accept(this);
	}

	@Override
	long leastCost() {
		return (this.need.block != null && this.need.block.quota() instanceof RunCredit) ? 0 : this.bytes;
	}

	@Override
	long cost() {
		return (this.need.block != null && this.need.block.quota() instanceof RunCredit credit)
				? credit.costOf(this.bytes) : this.bytes;
	}

	@Override
	boolean isPlaced() {
		return this.need.kind != Need.Kind.CREDIT;
	}

	/** Whether it only wants groups, and those are all on the card. */
	boolean costsNothing() {
		return this.bytes == 0 && isPlaced()
				&& groupThat((group) -> group.isAway() || group.isLeaving() || group.isReturning()) == null;
	}

	/** The count that {@code max-waiters} bounds. */
	AtomicInteger places() {
		return (this.lanes != null) ? this.lanes.queued : this.account.queued;
	}

	boolean hasLeft() {
		return Objects.requireNonNull(this.state.get()).hasLeft();
	}

	boolean isGranted() {
		return this.state.get() == State.GRANTED;
	}

	/** Returns whether it was new, and now really waits. */
	boolean queue() {
		return this.state.compareAndSet(State.NEW, State.QUEUED);
	}

	/** Leaves the queue, unless it has. Returns what it was before. */
	State leave(State as) {
		return this.state.getAndUpdate((before) -> before.hasLeft() ? before : as);
	}

	/** The guard of its block's stream, if that is borrowed. */
	@Nullable StreamGuard guard() {
		return (this.need.block != null) ? this.need.block.stream().guard : null;
	}

	/**
	 * For a ticket that has left with no memory: waits for a try that is under way, and
	 * keeps what that found from vouching for a borrowed stream. Its user may then
	 * destroy the stream.
	 */
	void letGoOfStream() {
		StreamGuard guard = guard();
		if (guard != null) {
			guard.guarded(() -> {
				Grant found = this.grant;
				if (found != null) {
					found.forgetIn(guard);
				}
				return true;
			});
		}
	}

	enum State {

		NEW, QUEUED, GRANTED, REFUSED;

		boolean hasLeft() {
			return this == GRANTED || this == REFUSED;
		}

	}

}
