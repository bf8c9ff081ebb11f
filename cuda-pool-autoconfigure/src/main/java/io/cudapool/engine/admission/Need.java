package io.cudapool.engine.admission;

import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

import io.cudapool.engine.base.Observed;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * All that one call must have before it can go on. Each method changes this object, which
 * is for one thread and one ticket.
 */
@Internal
public final class Need {

	final Account account;

	/** What it cannot do without, apart from its groups. */
	final long bytes;

	@Nullable Request block;

	/** What it is promised to, if it is a run's; else what may pay for its block. */
	@Nullable RunCredit credit;

	/** Whether it asks for credit, which the ledger must find but the heap need not. */
	boolean isRun;

	/** What it waits for in place of its bytes, while other runs have credit. */
	long expected;

	@Nullable Lanes lanes;

	List<Spillable> groups = List.of();

	Spillable.Use use = Spillable.Use.SCOPE;

	List<Holding> holdings = List.of();

	boolean queues = true;

	long start;

	long timeoutNanos;

	@Nullable BooleanSupplier cancelled;

	@Nullable Grant replaced;

	boolean isPiece;

	@Nullable Observed observed;

	private Need(Account account, long bytes) {
		this.account = account;
		this.bytes = bytes;
	}

	public static Need block(Request request) {
		Need need = new Need(request.account(), request.size());
		need.block = request;
		need.credit = (request.quota() instanceof RunCredit credit) ? credit : null;
		return need;
	}

	/** Bytes for new pages of a spill group. */
	public static Need pages(Account account, long bytes) {
		return new Need(account, bytes);
	}

	public static Need groups(List<? extends Spillable> groups, Spillable.Use use) {
		return pages(groups.get(0).account(), 0).using(groups, use);
	}

	/**
	 * Credit for a call that allocates piece by piece. It waits for the expected bytes
	 * only while other such calls are under way, so a wrong guess never strands it.
	 * @param least what it is known to need
	 */
	public static Need credit(RunCredit credit, long least, long expected, @Nullable Lanes lanes) {
		Need need = new Need(credit.payer(), least);
		need.isRun = true;
		need.credit = credit;
		need.expected = Math.min(Math.max(least, expected), Request.LARGEST);
		need.lanes = lanes;
		return need;
	}

	public Need using(List<? extends Spillable> wanted, Spillable.Use why) {
		this.groups = List.copyOf(wanted);
		this.use = why;
		return this;
	}

	/** Names what stays in use while it waits. */
	public Need holding(List<Holding> held) {
		this.holdings = held;
		return this;
	}

	public Need alsoHolding(Holding held) {
		return (held.heldBytes() > 0) ? holding(Stream.concat(this.holdings.stream(), Stream.of(held)).toList()) : this;
	}

	/** Sets the deadline. {@code since} is by {@link Waiting#now}. */
	public Need within(long since, long nanos) {
		this.start = since;
		this.timeoutNanos = nanos;
		return this;
	}

	/**
	 * Has it take what is free out of turn, and wait only while room is being made for
	 * it.
	 */
	public Need withoutQueueing() {
		this.queues = false;
		return this;
	}

	/** Has it end with a {@link CancellationException} soon after a flag is set. */
	public Need cancelledWhen(@Nullable BooleanSupplier flag) {
		this.cancelled = flag;
		return this;
	}

	/** Has it give an earlier grant back, and queue in that one's place. */
	public Need inPlaceOf(@Nullable Grant earlier) {
		this.replaced = earlier;
		return this;
	}

	/**
	 * Makes it part of a load or a run, which may do without it or begin again. Its
	 * refusal is then for that to count.
	 */
	public Need asPiece() {
		this.isPiece = true;
		return this;
	}

	public Need observedBy(@Nullable Observed observer) {
		this.observed = observer;
		return this;
	}

}
