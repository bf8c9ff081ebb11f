package io.cudapool.engine;

import java.util.function.Consumer;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Tenants;
import io.cudapool.engine.base.FlightEvents;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.memory.LeakTracker;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.heap.Quota;
import org.jspecify.annotations.Nullable;

/**
 * Takes one device's blocks without ever queueing, and zeroes those that need it.
 * <p>
 * A plain hit reads one flag, {@link #needsCare}, which stands for everything that a
 * request may need beyond its block.
 */
@Internal
public final class Blocks {

	private final Lifecycle device;

	private final Heap heap;

	private final Releases releases;

	private final Tenants tenants;

	private final LeakTracker leaks;

	private final FlightEvents events;

	private final GrowthPause pause;

	final boolean zeroAlways;

	private volatile boolean needsCare;

	Blocks(Lifecycle device, Heap heap, Releases releases, Tenants tenants, LeakTracker leaks, FlightEvents events,
			boolean zeroAlways) {
		this.device = device;
		this.heap = heap;
		this.pause = new GrowthPause(heap);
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

	/** Whether a stream may have a block of its own again, just as it is. */
	public boolean allowsReuseAsIs() {
		return this.device.isUsable() && !this.zeroAlways;
	}

	/**
	 * The fast path: a block that is free for this stream now, and needs nothing more.
	 */
	public @Nullable Block takePlain(DeviceStream stream, long bytes, Account account) {
		return this.needsCare ? null : takeFree(stream, bytes, account);
	}

	/**
	 * As {@link #takePlain}, as a span.
	 * @param watched false for a block that the leak detector never sees
	 */
	@Nullable Span takePlainSpan(DeviceStream stream, long bytes, Quota account, boolean watched) {
		Block block = (watched ? !this.needsCare : allowsReuseAsIs()) ? takeFree(stream, bytes, account) : null;
		return (block != null) ? prepare(stream, block, bytes, 0, false) : null;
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

	/** As {@link #takeCached}, or else from the heap, with a pause before that grows. */
	@Nullable Span take(Request request, long mostPauseNanos) {
		Span span = takeCached(request);
		if (span != null) {
			return span;
		}
		Block block = this.heap.takeReady(request.stream().cache, request.size(), request.bytes(), request.quota());
		if (block != null) {
			return prepare(request.stream(), block, request.bytes(), 0, isZeroing());
		}
		this.pause.before(request, mostPauseNanos);
		return attempt(request, null);
	}

	/** Tries everything that the heap can do without blocking. */
	@Nullable Span attempt(Request request, @Nullable Consumer<Outcome> onRefusal) {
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
			if (onRefusal != null) {
				onRefusal.accept(outcome);
			}
			return null;
		}
		return prepare(stream, block, request.bytes(),
				(outcome.kind() == Kind.MISS) ? Math.max(1, System.nanoTime() - start) : 0, isZeroing());
	}

	/**
	 * Wraps a block that was just taken, or gives it back, as on a full Java heap.
	 * @param missNanos how long its miss took; 0 for a hit
	 */
	private Span prepare(DeviceStream stream, Block block, long bytes, long missNanos, boolean zero) {
		long generation = block.generation();
		try {
			Span span = this.releases.open(stream, block, bytes,
					((missNanos > 0) ? Span.MISS : 0) | (zero ? Span.ZEROED : 0));
			if (missNanos > 0) {
				this.events.miss(bytes, missNanos);
			}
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
