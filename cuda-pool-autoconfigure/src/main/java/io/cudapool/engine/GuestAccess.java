package io.cudapool.engine;

import java.util.List;
import java.util.NavigableMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.UnaryOperator;

import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Grant;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Observer;
import io.cudapool.engine.memory.KeptMemory;
import io.cudapool.engine.memory.Leak;
import io.cudapool.engine.memory.Models;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.Internal;
import io.cudapool.heap.OuterCache;
import io.cudapool.heap.Remains;
import org.jspecify.annotations.Nullable;

/**
 * All that a guest may do with a device. The leak detector watches only the blocks that
 * it {@linkplain #handOut hands out}.
 */
@Internal
public final class GuestAccess {

	public final Lifecycle lifecycle;

	/** The threads that all the devices share. */
	public final Background background;

	private final Device device;

	GuestAccess(Device device, Background background) {
		this.lifecycle = device.lifecycle;
		this.device = device;
		this.background = background;
	}

	public int id() {
		return this.lifecycle.id();
	}

	/** A tenant that is removed and added again has a new account. */
	public Account account(@Nullable String tenant) {
		return (tenant != null) ? this.device.tenants.named(tenant) : this.device.tenants.anonymous;
	}

	/** Counts and throws a refusal, unless the device takes new work. */
	public void requireUsable(Account account) {
		this.device.refusals.requireUsable(account);
	}

	/** Counts the failure of a run, unless it is a refusal, which has been counted. */
	public void countError(Account account, Throwable failure, boolean fromModel) {
		if (!this.device.refusals.countError(account, failure) && fromModel) {
			this.device.refusals.countModelError(account, failure);
		}
	}

	/** Counts the refusal of a piece, as its load or run gives up for that. */
	public void countRefusal(Account account, CudaOutOfMemoryException failure) {
		this.device.refusals.countRefusal(account, failure);
	}

	/** The stream of a library that never destroys or captures it; 0 is the default. */
	public DeviceStream stream(long handle) {
		return this.device.streams.adopt(handle);
	}

	/** A new stream, which the guest closes. */
	public DeviceStream createStream() {
		return this.device.streams.create(DeviceStream.Kind.GUEST);
	}

	/** Lets go of a library's stream, whose work has ended, before that is destroyed. */
	public void forget(DeviceStream stream) {
		this.device.streams.forget(stream);
	}

	/**
	 * Lends one of the scopes' streams until {@link #giveBack}, and returns its place.
	 */
	public int lend() {
		return this.device.streams.lend();
	}

	public DeviceStream streamAt(int place) {
		return this.device.streams.streamAt(place);
	}

	public void giveBack(int place) {
		this.device.streams.giveBack(place);
	}

	/** Allocates without queueing, as {@code DevicePool.allocate} does. */
	public Span allocate(DeviceStream stream, long bytes) {
		Account account = account(null);
		try {
			Span span = this.device.blocks.takePlainSpan(stream, bytes, account, false);
			return (span != null) ? span : this.device.allocations.allocate(stream, bytes, account);
		}
		catch (CudaPoolException ex) {
			this.device.refusals.countError(account, ex);
			throw ex;
		}
	}

	/**
	 * Allocates for work that has been admitted, which a drain lets finish.
	 * @param terms says how to wait, if nothing is free
	 */
	public Span allocate(DeviceStream stream, long bytes, RunCredit credit, UnaryOperator<Ticket> terms) {
		Span span = this.device.blocks.takePlainSpan(stream, bytes, credit, false);
		return (span != null) ? span
				: this.device.allocations.allocate(new Request(stream, bytes, credit), true, terms);
	}

	/** Takes memory that is free or can be grown at once, unless others wait for some. */
	public @Nullable Span tryAllocate(DeviceStream stream, long bytes, RunCredit credit) {
		return this.device.allocations.tryInTurn(new Request(stream, bytes, credit), 0);
	}

	/** Runs a step of the pool's own that may wait for its locks, or for the driver. */
	public void inBackground(Runnable step) {
		this.background.movers().execute(step);
	}

	/** What the card can spare for memory outside the pool. */
	public long spareOnCard() {
		return Math.min(this.device.heap.spare(), this.lifecycle.context.call(DriverCalls::freeMemory));
	}

	/** The time that deadlines go by. */
	public long now() {
		return this.device.waiting.now();
	}

	/** How many of a model's runs may wait. */
	public int maxWaiters() {
		return this.device.config.maxWaiters();
	}

	/** What stays in use while the calling thread waits. */
	public List<Holding> holdings() {
		return this.device.scopes.holdings(null);
	}

	/**
	 * Hands a need in. Cancelling the future withdraws it, and no code of users' may be
	 * attached to that.
	 */
	public CompletableFuture<Grant> enqueue(Ticket ticket) {
		return this.device.waiting.enqueue(ticket, true, this.background.movers(), Function.identity());
	}

	/**
	 * Takes a place among an account's asynchronous calls until the result is run, or
	 * throws if there are too many.
	 */
	public Runnable admitAsync(Account account) {
		return this.device.waiting.admitAsync(account, 0);
	}

	/** Makes a block a user's own, as if it had been allocated in that buffer. */
	public void handOut(Span span, Object buffer) {
		this.device.leaks.consider(span, Leak.DEVICE, buffer, null, null);
		span.block().allowFreeByAddress();
	}

	/** The most that the limits leave an account beside the long-lived memory. */
	public long roomEver(Account account) {
		return this.device.tenants.roomEver(account);
	}

	public String describeHolders() {
		return this.device.labels.describe(this.device.heap.used());
	}

	/** Returns null if the account has a group of that name. */
	public @Nullable Group tryCreateGroup(String name, Account account) {
		return this.device.groups.tryCreate(name, account);
	}

	public Models models() {
		return this.device.models;
	}

	public @Nullable Observed observe(Account account, String model) {
		return this.device.observe(Observer.Type.MODEL, account, model);
	}

	/** Has a shutdown leave a library's memory alone. */
	public void keep(KeptMemory.Holder holder) {
		this.device.kept.add(holder);
	}

	/** For a closed device: what lies under the blocks that a library still holds. */
	public Remains remains(NavigableMap<Long, Long> blocks) {
		return new Remains(this.device.heap, blocks);
	}

	/** Frees the heap of a closed device, once a library has freed its last block. */
	public void closeHeap() {
		this.device.heap.close();
	}

	/** The heap, for a cache that the guest keeps in front of it. */
	public OuterCache.Host cacheHost() {
		return this.device.heap;
	}

	/** Whether new blocks are zeroed, on their streams. */
	public boolean isZeroing() {
		return this.device.blocks.isZeroing();
	}

	/** Whether a stream may have a block of its own again, just as it is. */
	public boolean allowsReuseAsIs() {
		return this.device.heap.isCacheable() && this.device.blocks.allowsReuseAsIs();
	}

	/**
	 * Lets a linked device read and write this one's memory. The peer access that a
	 * library enables covers plain allocations, but neither pages nor a driver's pool.
	 */
	public void openIfLinked(GuestAccess peer) {
		if (this.lifecycle.isSound() && peer.lifecycle.isSound() && this.device.calls.canAccessPeer(peer.id(), id())) {
			this.device.heap.run(() -> this.device.heap.placement().openTo(peer.id()));
		}
	}

}
