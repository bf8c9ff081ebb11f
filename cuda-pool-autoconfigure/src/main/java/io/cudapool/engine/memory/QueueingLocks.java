package io.cudapool.engine.memory;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;

import io.cudapool.engine.stream.DeviceStream;

/**
 * Keeps two threads from queueing conflicting work on one buffer at the same moment. Each
 * would otherwise wait only for what the other's stream had before, and the two kernels
 * would run side by side.
 * <p>
 * A buffer gets a lock when a stream other than its home first uses it. Until then its
 * work holds only the home stream's lock, in shared mode, so that first use can wait for
 * it. Lock order: the stream's, and then the buffers' by address. None is held while
 * waiting for memory or for the end of GPU work.
 */
final class QueueingLocks implements AutoCloseable {

	/** A buffer that is named twice is locked for writing first. */
	private static final Comparator<Span> LOCK_ORDER = Comparator.<Span>comparingLong((span) -> span.block().address())
		.thenComparingInt((span) -> System.identityHashCode(span.block()))
		.thenComparing((span) -> span.has(Span.READ_ONLY));

	private final DeviceStream stream;

	private final List<Span> spans;

	private final List<Lock> held = new ArrayList<>(2);

	/** The spans are pinned, and {@link #acquire} may sort them. */
	QueueingLocks(DeviceStream stream, List<Span> spans) {
		this.stream = stream;
		this.spans = spans;
	}

	void acquire() {
		for (Span span : this.spans) {
			if (span.home() != this.stream && span.block().size() > 0) {
				Lease.attachTo(span.block()).shareBeyond(span.home());
			}
		}
		take(this.stream.queueing.readLock());
		for (Span span : this.spans) {
			if (Lease.queueingLockOf(span.block()) != null) {
				lockBuffers();
				return;
			}
		}
	}

	private void lockBuffers() {
		this.spans.sort(LOCK_ORDER);
		Object previous = null;
		for (Span span : this.spans) {
			ReadWriteLock lock = Lease.queueingLockOf(span.block());
			if (lock != null && span.block() != previous) {
				take(span.has(Span.READ_ONLY) ? lock.readLock() : lock.writeLock());
			}
			previous = span.block();
		}
	}

	@SuppressWarnings("LockNotBeforeTry")
	private void take(Lock lock) {
		// Listed first, so that a full Java heap leaves no lock held.
		this.held.add(lock);
		lock.lock();
	}

	@Override
	public void close() {
		for (int i = this.held.size() - 1; i >= 0; i--) {
			this.held.get(i).unlock();
		}
	}

}
