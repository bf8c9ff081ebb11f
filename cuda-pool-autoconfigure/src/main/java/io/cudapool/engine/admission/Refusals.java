package io.cudapool.engine.admission;

import java.util.function.Supplier;

import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.admission.Evictor.Stranded;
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

	private final Shortfalls shortfalls;

	private final UsageByLabel labels;

	private final Tally tally;

	private final FlightEvents events;

	public Refusals(Lifecycle device, Heap heap, Tenants tenants, Shortfalls shortfalls, UsageByLabel labels,
			Tally tally, FlightEvents events, int maxWaiters) {
		this.device = device;
		this.heap = heap;
		this.tenants = tenants;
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

	private void count(Account account, CudaPoolException failure) {
		if (this.tally.failures.count(failure)) {
			account.failures.increment();
		}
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
			throw refuse(new Refusal(account, bytes, Reason.TOO_LARGE, "", null));
		}
	}

	/** What makes the failure of a ticket that no waiting could serve; or null. */
	@Nullable Supplier<RuntimeException> objectionTo(Ticket ticket) {
		if (!this.device.isSound()) {
			return () -> unavailable(ticket.account);
		}
		if (ticket.account.removed && ticket.need.kind != Need.Kind.PAGES && !ticket.hasLeft()) {
			return () -> this.tenants.unknown(ticket.account.name);
		}
		try {
			ticket.groups.forEach(Spillable::requireOpen);
		}
		catch (IllegalStateException closed) {
			return () -> closed;
		}
		Ledger ledger = this.tenants.ledger;
		Demand whole = ticket.whole(Spillable::size);
		if (ticket.hasLeft() || ledger.fits(whole, Ledger.NOTHING, ledger.limit())) {
			return null;
		}
		Account over = whole.overOwnLimit(Ledger.NOTHING);
		Refusal refusal = new Refusal((over != null) ? over : ticket.account,
				(over != null) ? whole.of(over) : whole.total, Reason.TOO_LARGE,
				ticket.tried ? " under the new limit" : "", null);
		return () -> refuse(refusal);
	}

	/**
	 * What counts a ticket's refusal and makes its exception.
	 * @param when words such as " after waiting 30 s", or nothing
	 */
	Supplier<RuntimeException> refusal(Ticket ticket, Reason reason, String when) {
		Demand missing = ticket.missing();
		Account over = (reason == Reason.TENANT_LIMIT) ? missing.overOwnLimit(this.tenants.ledger.used) : null;
		Request block = ticket.need.block;
		Refusal refusal = new Refusal((over != null) ? over : ticket.account,
				(block != null && missing.total <= block.size()) ? block.bytes() : missing.total, reason, when, ticket);
		Spillable returning = ticket.groupThat(Spillable::isReturning);
		return ((reason == Reason.BUSY || reason == Reason.DEADLOCK) && returning != null)
				? () -> behindReload(refusal, ticket, returning) : () -> refuse(refusal);
	}

	/** It runs on an event loop, so it reads no figures. */
	CudaOutOfMemoryException flooded(Account account, long bytes) {
		Refusal refusal = new Refusal(account, bytes, Reason.QUEUE_FULL, "", null);
		return counted(refusal, "Cannot " + ((bytes > 0) ? "allocate " + Text.bytes(bytes) : "start a call")
				+ " on device " + this.device.id() + ": " + cause(refusal) + ". " + remedy(refusal));
	}

	WaitInterruptedException interrupted(Ticket ticket, InterruptedException cause) {
		return new WaitInterruptedException("Interrupted while waiting for "
				+ ((ticket.lanes != null) ? "the model " + Text.quote(ticket.lanes.model)
						: (ticket.bytes > 0) ? Text.bytes(ticket.bytes) : ticket.groups)
				+ " on device " + this.device.id() + ".", cause);
	}

	private CudaOutOfMemoryException behindReload(Refusal refusal, Ticket ticket, Spillable group) {
		String start = "Cannot use " + group + " on device " + this.device.id() + refusal.when + ": ";
		return counted(refusal, start + ((refusal.reason == Reason.BUSY)
				? "another request is still bringing it back. If its reload function waits for another thread that uses"
						+ " the group, fill the group on the function's own thread. If it is only slow, raise"
						+ " cuda.pool.acquire-timeout."
				: "its reload function and those of "
						+ ticket.need.holdings.stream().map(Holding::gate).filter(Spillable.class::isInstance).toList()
						+ " wait for each other. Fill one of them from a source that is not among these groups."));
	}

	private CudaOutOfMemoryException counted(Refusal refusal, String message) {
		CudaOutOfMemoryException failure = new CudaOutOfMemoryException(refusal.reason, refusal.bytes, message);
		Runnable count = () -> {
			count(refusal.account, failure);
			this.events.failure(refusal.bytes, refusal.reason);
		};
		Grant run = (refusal.ticket != null) ? refusal.ticket.need.run : null;
		if (run != null) {
			run.uncountedRefusal = count;
		}
		else {
			count.run();
		}
		return failure;
	}

	private CudaOutOfMemoryException refuse(Refusal refusal) {
		long used = this.heap.used();
		Ticket ticket = refusal.ticket;
		String cause = cause(refusal);
		String remedy = remedy(refusal);
		Stranded stranded = (ticket == null || refusal.reason == Reason.QUEUE_FULL || refusal.reason == Reason.BUSY)
				? null : this.shortfalls.evictor.strandedFor(this.shortfalls.shortfallOf(ticket, ticket.groups));
		if (stranded != null) {
			cause += ", and " + Text.bytes(stranded.bytes())
					+ " of idle spill groups cannot leave, because host memory for spills is short ("
					+ Text.bytes(stranded.hostUsed()) + " used of " + Text.bytes(stranded.hostLimit()) + ")";
			remedy = "Raise cuda.pool.spill.limit, close groups, or let them be dropped with reloadWith. Failing that, "
					+ Character.toLowerCase(remedy.charAt(0)) + remedy.substring(1);
		}
		return counted(refusal,
				"Cannot "
						+ ((ticket != null && ticket.lanes != null) ? "run the model " + Text.quote(ticket.lanes.model)
								: "allocate " + Text.bytes(refusal.bytes))
						+ " on device " + this.device.id() + refusal.when + ": " + cause + ". Used " + Text.bytes(used)
						+ ", reserved " + Text.bytes(this.heap.reserved()) + ", limit " + Text.bytes(this.heap.limit())
						+ ". Largest holders: " + this.labels.describe(used) + ". " + remedy);
	}

	private String cause(Refusal refusal) {
		Account account = refusal.account;
		Ledger ledger = this.tenants.ledger;
		return switch (refusal.reason) {
			case TOO_LARGE -> "it can never fit, as " + ((refusal.bytes <= this.heap.capacity())
					? account + " may have at most " + Text.bytes(ledger.ceiling(account))
					: "the pool holds at most " + Text.bytes(this.heap.capacity()));
			case LIMIT -> (refusal.bytes <= ledger.room(account, ledger.used))
					? "what is free is kept for requests that came earlier" : "the pool is at its limit";
			case TENANT_LIMIT -> refusal.isOverOwnLimit() ? account + " uses "
					+ Text.bytes(this.tenants.usedBytes(account)) + " of its limit of " + Text.bytes(account.limit)
					: "what is free is guaranteed to other tenants";
			case FRAGMENTATION -> "enough is free, but fragmentation has left it in pieces between used buffers";
			case PENDING_FREES -> "the frees that would make room are still pending on the GPU";
			case OTHER_PROCESS -> "the device is full below the pool's limit"
					+ (this.heap.isGrowthGuarded() ? ", but for the min-free that it must leave" : "") + driverFree()
					+ ", so another process or library holds its memory";
			case QUEUE_FULL -> this.maxWaiters + " requests" + (account.name.isEmpty() ? "" : " of " + account)
					+ " are waiting already";
			case DEADLOCK -> "every holder of the memory is itself waiting for more, so none could go on";
			case BUSY -> "earlier runs still have all its lanes";
		};
	}

	private String remedy(Refusal refusal) {
		String tenantRemedy = refusal.isOverOwnLimit()
				? "Raise cuda.pool.tenants." + Text.plain(refusal.account.name) + ".limit."
				: "Raise cuda.pool.limit, or lower the guarantees under cuda.pool.tenants.";
		return switch (refusal.reason) {
			case TOO_LARGE ->
				(refusal.bytes <= this.heap.capacity()) ? tenantRemedy : "Ask for less, or raise cuda.pool.limit.";
			case LIMIT -> "Raise cuda.pool.limit, or give requests longer with acquire and cuda.pool.acquire-timeout.";
			case TENANT_LIMIT -> tenantRemedy;
			case FRAGMENTATION -> (this.heap.placement() instanceof PagedPlacement) ? "Raise cuda.pool.limit."
					: "Raise cuda.pool.limit, or set cuda.pool.allocator to paged.";
			case PENDING_FREES -> "Queue less work ahead, or raise cuda.pool.acquire-timeout or cuda.pool.limit.";
			case OTHER_PROCESS -> "Find it with nvidia-smi, or lower " + (this.heap.isGrowthGuarded()
					? "cuda.pool.min-free." : "cuda.pool.limit to this process's share.");
			case QUEUE_FULL -> "Shed load, or raise cuda.pool.max-waiters.";
			case DEADLOCK -> "Have each scope reserve its whole need up front, or raise cuda.pool.limit.";
			case BUSY -> "Shed load, or give the model a longer timeout.";
		};
	}

	private String driverFree() {
		try {
			return " (" + Text.bytes(this.device.context.call(DriverCalls::freeMemory)) + " is free)";
		}
		catch (CudaPoolException | IllegalStateException ex) {
			return "";
		}
	}

	private record Refusal(Account account, long bytes, Reason reason, String when, @Nullable Ticket ticket) {

		boolean isOverOwnLimit() {
			return this.bytes > this.account.limit - this.account.used;
		}

	}

}
