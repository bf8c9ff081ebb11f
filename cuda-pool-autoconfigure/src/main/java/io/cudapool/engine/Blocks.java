package io.cudapool.engine;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Attempt;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Tenants;
import io.cudapool.engine.base.FlightEvents;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.memory.LeakTracker;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.heap.Block;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.heap.Quota;
import org.jspecify.annotations.Nullable;

/**
 * Takes one device's blocks without ever waiting, and zeroes those that need it.
 * <p>
 * A plain hit reads one flag, {@link #needsCare}, which stands for everything that a
 * request may need beyond its block.
 */
final class Blocks {

	private final Lifecycle device;

	private final Heap heap;

	private final Releases releases;

	private final Tenants tenants;

	private final LeakTracker leaks;

	private final FlightEvents events;

	private final boolean zeroAlways;

	private volatile boolean needsCare;

	Blocks(Lifecycle device, Heap heap, Releases releases, Tenants tenants, LeakTracker leaks, FlightEvents events,
			boolean zeroAlways) {
		this.device = device;
		this.heap = heap;
		this.releases = releases;
		this.tenants = tenants;
		this.leaks = leaks;
		this.events = events;
		this.zeroAlways = zeroAlways;
		reconsider();
	}

	/** Brings {@link #needsCare} up to date. */
	void reconsider() {
		boolean care;
		do {
			care = isCareDue();
			this.needsCare = care;
		}
		while (care != isCareDue());
	}

	private boolean isCareDue() {
		return !allowsReuseAsIs() || this.leaks.wantsBuffers();
	}

	/**
	 * A block from the heap may have been another tenant's; one from a cache was not.
	 */
	boolean isZeroing() {
		return this.zeroAlways || this.tenants.everHadOne();
	}

	boolean allowsReuseAsIs() {
		return this.device.isUsable() && !this.zeroAlways;
	}

	/**
	 * The fast path: a block that is free for this stream now, and needs nothing more.
	 */
	@Nullable Block takePlain(DeviceStream stream, long bytes, Account account) {
		return this.needsCare ? null : takeFree(stream, bytes, account);
	}

	/** As {@link #takePlain}, for a block that the leak detector never sees. */
	@Nullable Block takeUnwatched(DeviceStream stream, long bytes, Quota account) {
		return allowsReuseAsIs() ? takeFree(stream, bytes, account) : null;
	}

	private @Nullable Block takeFree(DeviceStream stream, long bytes, Quota account) {
		if (stream.device != this.device || bytes <= 0 || bytes > Request.LARGEST) {
			return null;
		}
		long size = Block.alignUp(bytes, Block.ALIGNMENT);
		Block block = stream.cache.take(size, bytes, account);
		return (block != null || stream.guard != null || isZeroing()) ? block
				: takePlainFromHeap(stream, size, bytes, account);
	}

	private @Nullable Block takePlainFromHeap(DeviceStream stream, long size, long bytes, Quota account) {
		Block block = this.heap.takeReady(stream.cache, size, bytes, account);
		if (block != null && isZeroing()) {
			// The first tenant came meanwhile.
			prepare(stream, block, bytes, 0, true);
		}
		return block;
	}

	/**
	 * For a request that was checked: a block from its stream's cache, or an empty one.
	 */
	@Nullable Span takeCached(Request request) {
		DeviceStream stream = request.stream();
		if (request.bytes() == 0) {
			return this.releases.adopt(stream, 0, 0, null, null);
		}
		Block block = stream.cache.take(request.size(), request.bytes(), request.quota());
		return (block != null) ? prepare(stream, block, request.bytes(), 0, this.zeroAlways) : null;
	}

	/** A free block of the heap that needs no new memory. */
	@Nullable Span takeReady(Request request) {
		Block block = this.heap.takeReady(request.stream().cache, request.size(), request.bytes(), request.quota());
		return (block != null) ? prepare(request.stream(), block, request.bytes(), 0, isZeroing()) : null;
	}

	/** Tries everything that the heap can do without blocking. */
	Attempt attempt(Request request) {
		DeviceStream stream = request.stream();
		long start = System.nanoTime();
		Outcome outcome = this.heap.take(stream.cache, request.size(), request.bytes(), request.quota());
		Block block = outcome.block();
		if (outcome.kind() == Kind.DETACHED) {
			this.device.requireSound();
			stream.requireOpen();
			throw new IllegalStateException(
					"Cannot allocate on a stream that is in graph capture or closing. Allocate before the capture.");
		}
		if (block == null) {
			return new Attempt(outcome, null);
		}
		boolean miss = outcome.kind() == Kind.MISS;
		Span span = prepare(stream, block, request.bytes(), miss ? Span.MISS : 0, isZeroing());
		try {
			if (miss) {
				this.events.miss(request.bytes(), System.nanoTime() - start);
			}
			return new Attempt(outcome, span);
		}
		catch (OutOfMemoryError ex) {
			this.releases.takeBack(stream, block, span.generation());
			throw ex;
		}
	}

	private Span prepare(DeviceStream stream, Block block, long bytes, int flags, boolean zero) {
		long generation = block.generation();
		try {
			Span span = this.releases.open(stream, block, bytes, flags | (zero ? Span.ZEROED : 0));
			if (zero) {
				try (StreamWork work = new StreamWork(stream)) {
					// All of the block, since the next buffer on it may be a little
					// longer.
					work.zero(span.slice(0, block.size()));
				}
			}
			return span;
		}
		catch (RuntimeException | Error ex) {
			// Still dirty, so it must not rest in this tenant's cache.
			block.keepOutOfCache();
			this.releases.takeBack(stream, block, generation);
			throw ex;
		}
	}

}
