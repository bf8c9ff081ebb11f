package io.cudapool.engine.memory;

import java.util.Arrays;
import java.util.Comparator;
import java.util.concurrent.locks.StampedLock;

import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * Keeps two threads from queueing conflicting work on one buffer at the same moment. Each
 * would otherwise wait only for what the other's stream had before, and the two kernels
 * would run side by side.
 * <p>
 * A buffer gets a lock when a stream other than its home first uses it. Until then its
 * work holds only the home stream's lock, in shared mode, so that first use can wait for
 * it. Lock order: the stream's, and then the buffers' by address. None is held while
 * waiting for memory or for the end of GPU work.
 * <p>
 * No buffer of the work gets a lock while the stream's is held, so the locks to release
 * are found again from the buffers, and a launch allocates nothing here.
 */
final class QueueingLocks {

	/** A buffer that is named twice is locked for writing first. */
	private static final Comparator<Span> LOCK_ORDER = Comparator.<Span>comparingLong((span) -> span.block().address())
		.thenComparingInt((span) -> System.identityHashCode(span.block()))
		.thenComparing((span) -> span.has(Span.READ_ONLY));

	private QueueingLocks() {
	}

	/**
	 * Takes all the locks, or none if it throws. The spans from one index up to another
	 * are retained, and may be sorted.
	 */
	static void acquire(DeviceStream stream, Span[] spans, int from, int to) {
		for (int i = from; i < to; i++) {
			Span span = spans[i];
			if (span.home() != stream && span.block().size() > 0) {
				Lease.attachTo(span.block()).shareBeyond(span.home());
			}
		}
		stream.queueing.readLock();
		for (int i = from; i < to; i++) {
			if (Lease.queueingLockOf(spans[i].block()) != null) {
				lockBuffers(stream, spans, from, to);
				return;
			}
		}
	}

	private static void lockBuffers(DeviceStream stream, Span[] spans, int from, int to) {
		int locked = from;
		try {
			Arrays.sort(spans, from, to, LOCK_ORDER);
			for (; locked < to; locked++) {
				StampedLock lock = lockAt(spans, from, locked);
				if (lock != null) {
					(spans[locked].has(Span.READ_ONLY) ? lock.asReadLock() : lock.asWriteLock()).lock();
				}
			}
		}
		catch (RuntimeException | Error ex) {
			release(stream, spans, from, locked);
			throw ex;
		}
	}

	/** Lets go of the stream's lock, and of those of some spans. */
	static void release(DeviceStream stream, Span[] spans, int from, int to) {
		for (int i = from; i < to; i++) {
			StampedLock lock = lockAt(spans, from, i);
			if (lock != null && spans[i].has(Span.READ_ONLY)) {
				lock.tryUnlockRead();
			}
			else if (lock != null) {
				lock.tryUnlockWrite();
			}
		}
		stream.queueing.tryUnlockRead();
	}

	/** The lock of a span's block, unless the span before it has the same block. */
	private static @Nullable StampedLock lockAt(Span[] spans, int from, int index) {
		Block block = spans[index].block();
		return (index > from && spans[index - 1].block() == block) ? null : Lease.queueingLockOf(block);
	}

}
