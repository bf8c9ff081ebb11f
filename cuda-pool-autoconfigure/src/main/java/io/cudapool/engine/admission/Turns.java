package io.cudapool.engine.admission;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.engine.base.Text;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.Internal;
import io.cudapool.error.WaitInterruptedException;
import org.jspecify.annotations.Nullable;

/**
 * Lets the runs of one model go one at a time, in order of arrival. Unlike a lock, it
 * shows the {@link Admission} who waits, so that a caller whose memory the run ahead
 * needs can be failed. At most {@code max-waiters} of an account's jobs wait in all the
 * lines of a device.
 * <p>
 * The lock is taken before no other.
 */
@Internal
public final class Turns {

	private final Refusals refusals;

	private final String model;

	private final ReentrantLock lock = new ReentrantLock();

	/** The jobs that wait, in order of arrival. */
	private final Map<Job, Place> line = new LinkedHashMap<>();

	/** How many of their callers keep memory. */
	private volatile int keepers;

	private @Nullable Job current;

	public Turns(Refusals refusals, String model) {
		this.refusals = refusals;
		this.model = model;
	}

	/** Waits for a job's turn. However that ends, {@link #leave} must follow. */
	public void take(Job job) {
		Place place;
		this.lock.lock();
		try {
			if (this.current == null) {
				give(job);
				return;
			}
			place = join(job);
		}
		finally {
			this.lock.unlock();
		}
		if (place == null) {
			throw this.refusals.refuseTurn(job.account(), this.model, Reason.QUEUE_FULL);
		}
		while (!place.called) {
			if (Thread.currentThread().isInterrupted()) {
				throw new WaitInterruptedException(
						"Interrupted while waiting for the earlier runs of the model " + Text.quote(this.model) + ".",
						new InterruptedException());
			}
			LockSupport.park(this);
		}
		if (job.hasLostForGood()) {
			throw this.refusals.refuseTurn(job.account(), this.model, Reason.DEADLOCK);
		}
	}

	/** Returns null if too many wait already. */
	private @Nullable Place join(Job job) {
		Place place = new Place();
		int most = this.refusals.maxWaiters;
		this.line.put(job, place);
		if (job.account().inLines.getAndUpdate((count) -> (count < most) ? count + 1 : count) >= most) {
			this.line.remove(job);
			return null;
		}
		countKeeper(job, 1);
		return place;
	}

	/** Passes a job's turn on, or gives up its place. It need not have either. */
	public void leave(Job job) {
		this.lock.lock();
		try {
			if (job.equals(this.current)) {
				job.turn = null;
				this.current = null;
				if (!this.line.isEmpty()) {
					Job next = this.line.keySet().iterator().next();
					give(next);
					call(next);
				}
			}
			else {
				remove(job);
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	/** Fails a job for a deadlock, if it still waits. */
	void expel(Job job) {
		this.lock.lock();
		try {
			if (this.line.containsKey(job)) {
				job.loseForGood();
				call(job);
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	boolean hasKeepers() {
		return this.keepers > 0;
	}

	List<Job> keepers() {
		if (!hasKeepers()) {
			return List.of();
		}
		this.lock.lock();
		try {
			return this.line.keySet().stream().filter((job) -> !job.kept.isEmpty()).toList();
		}
		finally {
			this.lock.unlock();
		}
	}

	private void give(Job job) {
		this.current = job;
		job.turn = this;
	}

	private void call(Job job) {
		Place place = remove(job);
		if (place != null) {
			place.called = true;
			LockSupport.unpark(place.thread);
		}
	}

	private @Nullable Place remove(Job job) {
		Place place = this.line.remove(job);
		if (place != null) {
			job.account().inLines.decrementAndGet();
			countKeeper(job, -1);
		}
		return place;
	}

	private void countKeeper(Job job, int change) {
		if (!job.kept.isEmpty()) {
			int before = this.keepers;
			this.keepers = before + change;
		}
	}

	private static final class Place {

		private final Thread thread = Thread.currentThread();

		private volatile boolean called;

	}

}
