package io.cudapool.order;

import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.LongConsumer;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.MountedLock;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.order.Checkpoints.Checkpoint;
import org.jspecify.annotations.Nullable;

/**
 * How far one stream's work has come.
 * <p>
 * A <i>stamp</i> names all the work queued before it was taken. Taking one is a field
 * read; the driver is asked only when somebody needs to know whether a stamp has
 * <i>passed</i>. A <i>checkpoint</i> is an event that covers every stamp up to its own;
 * {@link Checkpoints} keeps them.
 * <p>
 * Invariant: the clock is advanced <i>before</i> the driver call that vouches for the old
 * stamp, so whoever read that stamp had queued their work before the call.
 * <p>
 * A <i>frozen</i> timeline (its stream is closed or capturing) makes no call on the
 * stream, and its last checkpoint covers the current stamp. A <i>borrowed</i> stream is
 * touched only by {@link #record} and {@link #synchronize}, on its user's behalf, so its
 * stamps must come from {@code record}.
 * <p>
 * Any use of the <i>legacy</i> stream ruins the capture of a blocking stream, and the
 * driver has no safe way to look first. So its checkpoints are recorded on
 * {@link Events#witness}, and only {@link #synchronize} and its own waits touch it.
 * <p>
 * The lock is taken after a heap's, and is never held while waiting for the GPU.
 *
 * @hidden
 */
@Internal
public final class Timeline {

	/** How long an idle GPU may take to reach an event that was just recorded. */
	private static final long SPIN_NANOS = 50_000;

	/** After spinning in vain, polls do not spin for this long. */
	private static final long SPIN_PAUSE_NANOS = 2_000_000;

	private final Events events;

	private final DeviceContext context;

	private final long stream;

	private final boolean borrowed;

	private final ReentrantLock lock = new MountedLock();

	private final Checkpoints checkpoints;

	private volatile long clock = 1;

	private volatile long passed;

	private boolean frozen;

	private boolean host;

	private final AtomicLong waits = new AtomicLong();

	/** How long the last blocking wait took, as a guess at the next. */
	private volatile long lastWaitNanos;

	private long nextSpin = System.nanoTime();

	public Timeline(Events events, long stream, boolean borrowed) {
		this.events = events;
		this.context = events.context();
		this.stream = stream;
		this.borrowed = borrowed;
		this.checkpoints = new Checkpoints(events, stream);
	}

	/** The CPU as a user of memory: it is never behind, and cannot wait on the GPU. */
	public static Timeline host(Events events) {
		Timeline timeline = new Timeline(events, -1, true);
		timeline.host = true;
		timeline.frozen = true;
		timeline.passed = Long.MAX_VALUE;
		return timeline;
	}

	public boolean isHost() {
		return this.host;
	}

	public long stream() {
		return this.stream;
	}

	public long stamp() {
		return this.clock;
	}

	/** The newest stamp that an event covers or that has passed. Makes no driver call. */
	public long recorded() {
		this.lock.lock();
		try {
			return this.checkpoints.isEmpty() ? Math.min(this.passed, this.clock) : this.checkpoints.newestStamp();
		}
		finally {
			this.lock.unlock();
		}
	}

	/** Whether the stamp is already known to have passed. Makes no driver call. */
	public boolean hasPassed(long stamp) {
		return stamp <= this.passed;
	}

	/**
	 * Asks the driver, without waiting, whether the stamp's work is over. On a failed
	 * device it is, so that device's troubles stay out of the memory that it shared.
	 */
	public boolean poll(long stamp) {
		unlessFailed(() -> locked(() -> {
			passCompleted();
			if (!hasPassed(stamp) && !this.borrowed && !this.frozen) {
				if (isLegacy()) {
					pollWitness(stamp);
				}
				else {
					pollStream(stamp);
				}
			}
		}));
		return isOver(stamp) || this.context.hasFailed();
	}

	private void pollStream(long stamp) {
		long now = advance();
		// Behind a checkpoint that is not complete, the stream is known to be busy.
		if (this.checkpoints.isEmpty()
				&& this.context.callOn(this.stream, (driver) -> driver.isStreamIdle(this.stream))) {
			pass(now);
		}
		else if (!this.checkpoints.cover(stamp) && this.checkpoints.areFew()) {
			// A stream that is never idle shows its progress only through events.
			addCheckpoint(now);
		}
	}

	private void pollWitness(long stamp) {
		// Behind a checkpoint that is not complete, the stream is known to be busy.
		boolean mayBeIdle = this.checkpoints.isEmpty();
		if (this.checkpoints.cover(stamp) || !this.checkpoints.areFew()) {
			return;
		}
		Checkpoint checkpoint = addCheckpoint(advance());
		if (mayBeIdle) {
			boolean spin = System.nanoTime() - this.nextSpin >= 0;
			if (this.context.completesWithin(checkpoint.event, spin ? SPIN_NANOS : 0)) {
				pass(checkpoint.stamp);
			}
			else if (spin) {
				this.nextSpin = System.nanoTime() + SPIN_PAUSE_NANOS;
			}
		}
	}

	/** As {@link #poll}, for a caller that asks until the stamp has passed. */
	boolean pursue(long stamp) {
		unlessFailed(() -> locked(() -> {
			if (!isOver(stamp)) {
				Checkpoint checkpoint = covering(stamp);
				checkpoint.promised = true;
				if (this.context.pursue(this.stream, checkpoint.event, 0)) {
					pass(checkpoint.stamp);
				}
			}
		}));
		return isOver(stamp) || this.context.hasFailed();
	}

	void unlessFailed(Runnable action) {
		try {
			if (!this.context.hasFailed()) {
				action.run();
			}
		}
		catch (CudaDriverException ex) {
			if (!this.context.hasFailed()) {
				throw ex;
			}
		}
	}

	/** Records an event now, and answers the stamp that it covers. */
	public long record() {
		this.lock.lock();
		try {
			return this.frozen ? this.clock : addCheckpoint(advance()).stamp;
		}
		finally {
			this.lock.unlock();
		}
	}

	/**
	 * As {@link #record}, for a caller that will poll: later work never puts that stamp
	 * off.
	 */
	public long promise() {
		this.lock.lock();
		try {
			Checkpoint checkpoint = addCheckpoint(advance());
			checkpoint.promised = true;
			return checkpoint.stamp;
		}
		finally {
			this.lock.unlock();
		}
	}

	/** As {@link #record}, but falls back on waiting for the stream. */
	public long recordOrWait() {
		try {
			return record();
		}
		catch (CudaDriverException ex) {
			synchronizeStream();
			return 0;
		}
	}

	/** Makes another stream wait, on the GPU, until the stamp has passed. */
	public void orderBefore(long stamp, Timeline later) {
		unlessFailed(() -> locked(() -> {
			if (later != this && !isOver(stamp)) {
				long event = covering(stamp).event;
				later.context.run((driver) -> driver.waitForEvent(later.stream, event));
				later.waits.incrementAndGet();
			}
		}));
	}

	/** How often its stream has been made to wait for another. */
	public long waits() {
		return this.waits.get();
	}

	/** Blocks until the stamp has passed. */
	public void await(long stamp) {
		Checkpoint checkpoint = hold(stamp);
		if (checkpoint != null) {
			await(checkpoint, false);
		}
	}

	/**
	 * As {@link #await}, but gives up where that would sleep. Returns whether the stamp
	 * has passed.
	 */
	public boolean awaitBriefly(long stamp) {
		return this.events.sleeper.spin((nanos) -> pursue(stamp), 0);
	}

	/**
	 * Blocks until the work that is queued so far has ended, whatever others queue
	 * meanwhile. The caller keeps the stream from closing or capturing.
	 */
	public void synchronize() {
		Checkpoint checkpoint = this.context.runsUnattended() ? holdNewest() : null;
		if (checkpoint != null) {
			await(checkpoint, true);
		}
		else {
			synchronizeStream();
		}
	}

	/** As {@link #synchronize}, for a stream that is most likely idle. */
	public void settle() {
		if (!this.context.runsUnattended() || !isIdle()) {
			synchronize();
		}
	}

	/**
	 * Whether all the work has ended. Unlike {@link #poll}, it throws a fault of the
	 * device.
	 */
	public boolean isIdle() {
		return isIdleWithin(0);
	}

	/**
	 * Whether all the work ends within a moment, which spares a short wait its event. It
	 * is for a stream that nobody else is queueing work on, and the caller keeps that
	 * from closing.
	 */
	public boolean endsSoon() {
		return this.context.runsUnattended() && this.events.sleeper.isAlone(this.lastWaitNanos)
				&& isIdleWithin(Sleeper.SHORT_SPIN_NANOS);
	}

	private boolean isIdleWithin(long nanos) {
		long now;
		this.lock.lock();
		try {
			now = advance();
		}
		finally {
			this.lock.unlock();
		}
		boolean idle = this.context.isIdleWithin(this.stream, nanos);
		if (idle) {
			locked(() -> pass(now));
		}
		return idle;
	}

	private void synchronizeStream() {
		long now;
		this.lock.lock();
		try {
			now = advance();
		}
		finally {
			this.lock.unlock();
		}
		this.context.run((driver) -> driver.synchronizeStream(this.stream));
		locked(() -> pass(now));
	}

	/** A held checkpoint behind all the work, or null if no event can be had. */
	private @Nullable Checkpoint holdNewest() {
		this.lock.lock();
		try {
			// On the stream itself, even the legacy one, so that the driver sees it
			// waited for.
			Checkpoint checkpoint = addCheckpoint(advance(), this.stream);
			checkpoint.holds++;
			return checkpoint;
		}
		catch (CudaDriverException ex) {
			return null;
		}
		finally {
			this.lock.unlock();
		}
	}

	/** A held checkpoint that covers a stamp, or null if that has passed. */
	private @Nullable Checkpoint hold(long stamp) {
		this.lock.lock();
		try {
			Checkpoint checkpoint = isOver(stamp) ? null : covering(stamp);
			if (checkpoint != null) {
				checkpoint.holds++;
			}
			return checkpoint;
		}
		finally {
			this.lock.unlock();
		}
	}

	/**
	 * Waits for a held checkpoint, which nobody moves, and lets go of it.
	 * @param acknowledge whether to tell the driver, whose pools give back only what the
	 * host has waited for
	 */
	private void await(Checkpoint checkpoint, boolean acknowledge) {
		boolean ended = false;
		try {
			if (this.context.runsUnattended()) {
				long start = System.nanoTime();
				this.events.sleeper.await(this, checkpoint.stamp,
						(nanos) -> this.context.pursue(this.stream, checkpoint.event, nanos), this.lastWaitNanos);
				this.lastWaitNanos = System.nanoTime() - start;
			}
			if (acknowledge || !this.context.runsUnattended()) {
				this.context.run((driver) -> driver.synchronizeEvent(checkpoint.event));
			}
			ended = true;
		}
		finally {
			this.lock.lock();
			try {
				pass(ended ? checkpoint.stamp : 0);
				this.checkpoints.release(checkpoint);
			}
			finally {
				this.lock.unlock();
			}
		}
	}

	/** Covers the work queued so far and stops touching the stream. */
	public void freeze() {
		this.lock.lock();
		try {
			if (!this.frozen) {
				this.frozen = true;
				this.events.watch(this);
				coverClock();
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	private void coverClock() {
		try {
			DeviceContext.twice(() -> addCheckpoint(this.clock));
		}
		catch (CudaDriverException ex) {
			if (isLegacy()) {
				this.frozen = false;
				throw ex;
			}
			// With no event to be had, only a finished stream is safe to let go of.
			this.context.run((driver) -> driver.synchronizeStream(this.stream));
			pass(this.clock);
		}
	}

	/**
	 * Freezes a timeline whose stream is gone, once the caller knows its work is done.
	 */
	public void abandon() {
		locked(() -> {
			this.frozen = true;
			pass(this.clock);
		});
	}

	/**
	 * Freezes with no driver call, for a stream whose handle may be dead. The clock goes
	 * back to {@link #recorded}, so work that was queued since is not waited for.
	 */
	public void letGo() {
		locked(() -> {
			if (!this.frozen) {
				this.frozen = true;
				this.clock = recorded();
				if (!this.checkpoints.isEmpty()) {
					this.events.watch(this);
				}
			}
		});
	}

	public void thaw() {
		locked(() -> {
			advance();
			this.frozen = false;
		});
	}

	/** Runs an action on the stream, unless it is frozen or borrowed. */
	public boolean ifTouchable(LongConsumer action) {
		this.lock.lock();
		try {
			if (this.frozen || this.borrowed) {
				return false;
			}
			action.accept(this.stream);
			return true;
		}
		finally {
			this.lock.unlock();
		}
	}

	void collectEvents() {
		locked(() -> {
			passCompleted();
			if (this.checkpoints.isEmpty()) {
				this.events.forget(this);
			}
		});
	}

	private boolean isLegacy() {
		return this.stream == Cuda.STREAM_DEFAULT || this.stream == Cuda.STREAM_LEGACY;
	}

	/** As {@link #hasPassed}, also for a stamp that {@link #letGo} has taken back. */
	private boolean isOver(long stamp) {
		return hasPassed(Math.min(stamp, this.clock));
	}

	private long advance() {
		long now = this.clock;
		this.clock = now + 1;
		return now;
	}

	private Checkpoint covering(long stamp) {
		Checkpoint checkpoint = this.checkpoints.firstCovering(Math.min(stamp, this.clock));
		if (checkpoint != null) {
			return checkpoint;
		}
		if (this.frozen || this.borrowed) {
			throw new IllegalStateException("The stream failed before its work could be tracked.");
		}
		return addCheckpoint(advance());
	}

	private Checkpoint addCheckpoint(long stamp) {
		return addCheckpoint(stamp, isLegacy() ? this.events.witness() : this.stream);
	}

	private Checkpoint addCheckpoint(long stamp, long target) {
		if (!this.checkpoints.areFew()) {
			passCompleted();
		}
		if (this.borrowed && this.checkpoints.isEmpty()) {
			this.events.watch(this);
		}
		return this.checkpoints.add(stamp, target);
	}

	private void passCompleted() {
		for (Checkpoint oldest = this.checkpoints.oldestIfComplete(); oldest != null; oldest = this.checkpoints
			.oldestIfComplete()) {
			pass(oldest.stamp);
		}
	}

	private void pass(long stamp) {
		this.passed = Math.max(this.passed, stamp);
		this.checkpoints.dropUpTo(this.passed);
	}

	private void locked(Runnable action) {
		this.lock.lock();
		try {
			action.run();
		}
		finally {
			this.lock.unlock();
		}
	}

}
