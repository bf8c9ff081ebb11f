package io.cudapool.engine.admission;

import java.util.List;
import java.util.OptionalLong;

import io.cudapool.engine.base.Checks;
import io.cudapool.engine.base.Failures;
import io.cudapool.engine.base.FlightEvents;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Tally;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.UsageByLabel;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.Internal;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.heap.Block;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.PagedPlacement;
import org.jspecify.annotations.Nullable;

/**
 * Counts and explains one device's refusals: the cause, the figures, who holds the
 * memory, and the property to change.
 */
@Internal
public final class Refusals {

	/** How many requests of one account may wait. */
	final int maxWaiters;

	private final Lifecycle device;

	private final Heap heap;

	private final Tenants tenants;

	private final Waiters waiters;

	private final Shortfalls shortfalls;

	private final UsageByLabel labels;

	private final Tally tally;

	private final FlightEvents events;

	public Refusals(Lifecycle device, Heap heap, Tenants tenants, Waiters waiters, Shortfalls shortfalls,
			UsageByLabel labels, Tally tally, FlightEvents events, int maxWaiters) {
		this.device = device;
		this.heap = heap;
		this.tenants = tenants;
		this.waiters = waiters;
		this.shortfalls = shortfalls;
		this.labels = labels;
		this.tally = tally;
		this.events = events;
		this.maxWaiters = maxWaiters;
	}

	public static Reason reasonOf(Outcome.@Nullable Kind kind) {
		return (kind == null) ? Reason.LIMIT : switch (kind) {
			case QUOTA -> Reason.TENANT_LIMIT;
			case FRAGMENTED -> Reason.FRAGMENTATION;
			case PENDING, RELEASING -> Reason.PENDING_FREES;
			case DRIVER -> Reason.OTHER_PROCESS;
			default -> Reason.LIMIT;
		};
	}

	/** Refuses new work, unless the device takes it. */
	public void requireUsable(Account account) {
		if (!this.device.isUsable()) {
			throw unavailable(account);
		}
	}

	/** Counts a refusal by a draining or failed device, and returns its exception. */
	DeviceUnavailableException unavailable(Account account) {
		DeviceUnavailableException failure = this.device.unavailable();
		countError(account, failure);
		return failure;
	}

	/**
	 * Counts what has ended a request, if it is an error of the driver or the device and
	 * has not been counted. Returns whether it is such an error.
	 */
	public boolean countError(Account account, @Nullable Throwable failure) {
		CudaPoolException error = Failures.errorIn(failure);
		if (error != null && !this.device.isClosed()) {
			count(account, error);
		}
		return error != null;
	}

	/** Counts a run that ONNX Runtime ended with an error of its own. */
	public void countModelError(Account account, Throwable failure) {
		this.tally.failures.modelError.add(failure);
		account.failures.increment();
	}

	/** Counts a refusal, unless it or the one that it explains has been counted. */
	public void countRefusal(Account account, CudaOutOfMemoryException failure) {
		boolean isNew = !(failure.getCause() instanceof CudaOutOfMemoryException first) || first.markCounted();
		if (isNew && count(account, failure)) {
			this.events.failure(failure.requestedBytes(), failure.reason());
		}
	}

	private boolean count(Account account, CudaPoolException failure) {
		boolean first = this.tally.failures.count(failure);
		account.failures.add(first ? 1 : 0);
		return first;
	}

	/**
	 * Refuses what no amount of reclaiming or waiting could grant.
	 * @param admitted whether it is part of work that a drain lets finish
	 */
	public void check(Request request, boolean admitted) {
		Checks.requireNotNegative(request.bytes());
		DeviceStream stream = request.stream();
		Account account = request.account();
		if (stream.device != this.device) {
			throw new IllegalArgumentException(
					stream + " is not a stream of this pool, of device " + this.device.id() + ". Use stream.pool().");
		}
		if (admitted ? !this.device.isSound() : !this.device.isUsable()) {
			throw unavailable(account);
		}
		stream.requireOpen();
		if (account.removed) {
			throw this.tenants.unknown(account.name);
		}
		requireWithinCeiling(account, request.bytes());
		if (request.bytes() > 0 && stream.guard != null) {
			stream.guard.requireUsable();
		}
	}

	public void requireWithinCeiling(Account account, long bytes) {
		if (bytes > this.heap.capacity()
				|| Block.alignUp(bytes, Block.ALIGNMENT) > this.tenants.ledger.ceiling(account)) {
			throw refuse(account, bytes, Reason.TOO_LARGE, "");
		}
	}

	/** Fails a ticket that no waiting could serve. It takes no lock. */
	void failIfImpossible(Ticket ticket) {
		Ledger ledger = this.tenants.ledger;
		Spillable closed = ticket.groupThat(Spillable::isClosed);
		ByAccount whole = ticket.whole(Spillable::size);
		if (!this.device.isSound()) {
			this.waiters.fail(ticket, () -> unavailable(ticket.account));
		}
		else if (ticket.account.removed && (ticket.block != null || ticket.isRun) && !ticket.hasLeft()) {
			this.waiters.fail(ticket, () -> this.tenants.unknown(ticket.account.name));
		}
		else if (closed != null) {
			this.waiters.fail(ticket, () -> new IllegalStateException("The " + closed + " is closed."));
		}
		else if (!ticket.hasLeft() && !ledger.fits(whole, Ledger.NOTHING, ledger.limit())) {
			Account over = whole.overOwnLimit(Ledger.NOTHING);
			String when = ticket.tried ? " under the new limit" : "";
			this.waiters.fail(ticket, () -> refuse((over != null) ? over : ticket.account,
					(over != null) ? whole.of(over) : whole.total(), Reason.TOO_LARGE, when));
		}
	}

	/**
	 * Refuses a ticket, unless it has left the queue.
	 * @param when words such as " after waiting 30 s", or nothing
	 */
	void expire(Ticket ticket, Reason reason, String when) {
		ByAccount missing = ticket.missing();
		Account over = (reason == Reason.TENANT_LIMIT) ? missing.overOwnLimit(this.tenants.ledger.used) : null;
		Request block = ticket.block;
		long bytes = (block != null && missing.total() <= block.size()) ? block.bytes() : missing.total();
		Account account = (over != null) ? over : ticket.account;
		Spillable awaited = (reason == Reason.BUSY || reason == Reason.DEADLOCK) ? ticket.returning() : null;
		if (!ticket.hasLeft()) {
			this.waiters.fail(ticket, () -> refuse(account, bytes, reason, when, ticket, awaited));
		}
	}

	/** Counts the refusal of a request that has no ticket, and returns its exception. */
	CudaOutOfMemoryException refuse(Account account, long bytes, Reason reason, String when) {
		return refuse(account, bytes, reason, when, null, null);
	}

	WaitInterruptedException interrupted(Ticket ticket, InterruptedException cause) {
		return new WaitInterruptedException("Interrupted while waiting for "
				+ ((ticket.lanes != null) ? "the model " + Text.quote(ticket.lanes.model)
						: (ticket.bytes > 0) ? Text.bytes(ticket.bytes) : ticket.groups)
				+ " on device " + this.device.id() + ".", cause);
	}

	/** {@code awaited} is the group whose reload has held the ticket up, if one has. */
	private CudaOutOfMemoryException refuse(Account account, long bytes, Reason reason, String when,
			@Nullable Ticket ticket, @Nullable Spillable awaited) {
		String what = (awaited != null) ? "use " + awaited
				: (ticket != null && ticket.lanes != null) ? "run the model " + Text.quote(ticket.lanes.model)
						: (bytes > 0) ? "allocate " + Text.bytes(bytes) : "start a call";
		Why why = (ticket != null && awaited != null) ? behindReload(ticket, reason)
				: explain(account, bytes, reason, ticket != null && (ticket.isRun || ticket.isPiece));
		if (ticket != null && awaited == null && reason != Reason.QUEUE_FULL && reason != Reason.BUSY) {
			why = why.andStranded(this.shortfalls.describeStranded(ticket));
		}
		// A flood is refused on an event loop, which must not wait for any figure.
		String figures = (awaited != null || (ticket == null && reason == Reason.QUEUE_FULL)) ? "" : figures();
		CudaOutOfMemoryException failure = new CudaOutOfMemoryException(reason, bytes, "Cannot " + what + " on device "
				+ this.device.id() + when + ": " + why.cause + ". " + figures + why.remedy);
		if (ticket == null || !ticket.isPiece) {
			countRefusal(account, failure);
		}
		return failure;
	}

	private String figures() {
		long used = this.heap.used();
		return "Used " + Text.bytes(used) + ", reserved " + Text.bytes(this.heap.reserved()) + ", limit "
				+ Text.bytes(this.heap.limit()) + ". Largest holders: " + this.labels.describe(used) + ". ";
	}

	private static Why behindReload(Ticket ticket, Reason reason) {
		if (reason == Reason.BUSY) {
			return new Why("another request is still bringing it back",
					"If its reload function waits for another thread that uses the group, fill the group on the"
							+ " function's own thread. If it is only slow, raise cuda.pool.acquire-timeout.");
		}
		List<?> others = ticket.holdings.stream().map(Holding::gate).filter(Spillable.class::isInstance).toList();
		return new Why("its reload function and those of " + others + " wait for each other",
				"Fill one of them from a source that is not among these groups.");
	}

	private Why explain(Account account, long bytes, Reason reason, boolean ofModel) {
		Ledger ledger = this.tenants.ledger;
		boolean overOwnLimit = bytes > account.limit - account.used;
		boolean guarded = this.heap.isGrowthGuarded();
		String tenantRemedy = overOwnLimit ? "Raise cuda.pool.tenants." + Text.plain(account.name) + ".limit."
				: "Raise cuda.pool.limit, or lower the guarantees under cuda.pool.tenants.";
		return switch (reason) {
			case TOO_LARGE -> (bytes <= this.heap.capacity())
					? new Why("it can never fit, as " + account + " may have at most "
							+ Text.bytes(ledger.ceiling(account)), tenantRemedy)
					: new Why("it can never fit, as the pool holds at most " + Text.bytes(this.heap.capacity()),
							"Ask for less, or raise cuda.pool.limit.");
			case LIMIT -> new Why(
					(bytes <= ledger.room(account, ledger.used)) ? "what is free is kept for requests that came earlier"
							: "the pool is at its limit",
					ofModel ? "Raise cuda.pool.limit, or give the model a longer timeout."
							: "Raise cuda.pool.limit, or give requests longer with acquire and cuda.pool.acquire-timeout.");
			case TENANT_LIMIT -> new Why(overOwnLimit ? account + " uses " + Text.bytes(this.tenants.usedBytes(account))
					+ " of its limit of " + Text.bytes(account.limit) : "what is free is guaranteed to other tenants",
					tenantRemedy);
			case FRAGMENTATION ->
				new Why("enough is free, but fragmentation has left it in pieces between used buffers",
						(this.heap.placement() instanceof PagedPlacement) ? "Raise cuda.pool.limit."
								: "Raise cuda.pool.limit, or set cuda.pool.allocator to paged.");
			case PENDING_FREES -> new Why("the frees that would make room are still pending on the GPU",
					"Queue less work ahead, or raise cuda.pool.acquire-timeout or cuda.pool.limit.");
			case OTHER_PROCESS -> new Why(
					"the device is full below the pool's limit"
							+ (guarded ? ", but for the min-free that it must leave" : "") + driverFree()
							+ ", so another process or library holds its memory",
					"Find it with nvidia-smi, or lower "
							+ (guarded ? "cuda.pool.min-free." : "cuda.pool.limit to this process's share."));
			case QUEUE_FULL -> new Why(this.maxWaiters + " requests" + (account.name.isEmpty() ? "" : " of " + account)
					+ " are waiting already", "Shed load, or raise cuda.pool.max-waiters.");
			case DEADLOCK -> new Why("every holder of the memory is itself waiting for more, so none could go on",
					"Have each scope reserve its whole need up front, or raise cuda.pool.limit.");
			case BUSY ->
				new Why("earlier runs still have all its lanes", "Shed load, or give the model a longer timeout.");
		};
	}

	private String driverFree() {
		OptionalLong free = this.device.freeBytes();
		return free.isPresent() ? " (" + Text.bytes(free.getAsLong()) + " is free)" : "";
	}

	private record Why(String cause, String remedy) {

		Why andStranded(@Nullable String groups) {
			return (groups == null) ? this : new Why(this.cause + ", and " + groups,
					"Raise cuda.pool.spill.limit, close groups, or let them be dropped with reloadWith. Failing that, "
							+ Character.toLowerCase(this.remedy.charAt(0)) + this.remedy.substring(1));
		}

	}

}
