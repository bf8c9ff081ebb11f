package io.cudapool.guest.onnx;

import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.guest.FrontCache;
import io.cudapool.guest.OrtBridge;
import io.cudapool.heap.Quota;
import io.cudapool.heap.Reach;
import io.cudapool.heap.StreamCache;

/**
 * The front cache of one of a model's threads, which also counts all that the thread's
 * loads and runs hold.
 * <p>
 * It serves one of ONNX Runtime's streams at a time. A run ends with its stream idle, so
 * the next may have the same blocks on another. Their home is therefore whichever stream
 * the lane has when they go back to the heap.
 */
final class Lane extends FrontCache {

	/**
	 * Blocks up to this size stay from run to run. Larger ones go back early, which keeps
	 * memory tight.
	 */
	private static final int LARGEST_SMALL = 16 << 20;

	/** Half of what a lane takes of the card anyway. */
	private static final int MOST_SMALL_BYTES = 72 << 20;

	private final SessionAllocator allocator;

	private volatile DeviceStream stream;

	private volatile RunCredit credit;

	/** Whether this run has had a large block. */
	private boolean hadLarge;

	Lane(GuestAccess device, SessionAllocator allocator, RunCredit credit) {
		super(device, LARGEST_SMALL, MOST_SMALL_BYTES);
		this.allocator = allocator;
		this.credit = credit;
		this.stream = device.stream(0);
	}

	DeviceStream stream() {
		return this.stream;
	}

	/** Has the cache serve this thread's run, on a stream. */
	void serve(RunCredit payer, DeviceStream next) {
		if (payer != this.credit) {
			empty();
			this.credit = payer;
		}
		this.stream = next;
		OrtBridge.useFront(this, this.allocator.number, next.handle, LARGEST_SMALL);
	}

	void beforeMiss(long bytes) {
		this.hadLarge |= makeWayFor(bytes);
	}

	void afterRun() {
		if (this.hadLarge) {
			this.hadLarge = false;
			makeWayFor(Long.MAX_VALUE);
		}
	}

	/** Whether a new block may be kept once it is freed. */
	boolean mayKeep(Span span) {
		return span.home() == this.stream && isPlain(span);
	}

	@Override
	protected void takeBack(long address) {
		Span span = this.allocator.takeBack(address);
		if (span != null) {
			StreamCache home = this.stream.cache;
			home.adopt(span.block());
			this.device.cacheHost().takeBack(home, span.block(), span.generation());
		}
	}

	@Override
	public Reach reach() {
		return Reach.FREED;
	}

	@Override
	public Quota quota() {
		return this.credit.payer();
	}

}
