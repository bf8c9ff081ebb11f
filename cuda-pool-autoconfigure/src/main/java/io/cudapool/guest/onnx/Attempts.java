package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongConsumer;
import java.util.function.LongSupplier;

import ai.onnxruntime.OrtException;
import io.cudapool.driver.Cleanup;
import io.cudapool.engine.Device;
import io.cudapool.engine.Scope;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Bookings.Booking;
import io.cudapool.engine.admission.Job;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Turns;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.WaitInterruptedException;
import org.jspecify.annotations.Nullable;

/**
 * Takes one load or run through the pool: a scope on the model's stream, a booking of its
 * expected need, and the native call. A deadlock's loser has freed all that it took by
 * the time the call returns, so it books more and goes again, until its time is up or it
 * has lost for good.
 */
final class Attempts implements AutoCloseable {

	private static final long FIRST_PAUSE_NANOS = TimeUnit.MILLISECONDS.toNanos(1);

	private static final long LONGEST_PAUSE_NANOS = TimeUnit.MILLISECONDS.toNanos(200);

	private final Home home;

	private final Device device;

	private final Account account;

	private final @Nullable Group group;

	private final @Nullable Observed observed;

	private final Job job;

	/** The most that any attempt has held, or asked to hold. */
	private long peak;

	private @Nullable Turns turns;

	/** Of the present attempt, like the next. */
	private @Nullable Booking booking;

	private @Nullable Scope scope;

	/** Starts the clock. Each attempt holds the weights, if they are spillable. */
	Attempts(Home home, @Nullable Weights weights, @Nullable Observed observed) {
		this.home = home;
		this.device = home.pool().engine();
		this.account = home.account();
		this.device.refusals.requireUsable(this.account);
		this.observed = observed;
		this.group = (weights != null) ? weights.group : null;
		this.job = this.device.scopes.beginJob(this.account);
	}

	/**
	 * Waits until the session has no other run. On a stream that it was given, ONNX
	 * Runtime's runs share one cuBLAS and one cuDNN handle, whose settings they change.
	 */
	void takeTurn(Turns line) {
		long asked = clockIfObserved();
		try {
			this.turns = line;
			line.take(this.job);
		}
		finally {
			waitedSince(asked);
		}
	}

	private long clockIfObserved() {
		return (this.observed != null) ? System.nanoTime() : 0;
	}

	private void waitedSince(long asked) {
		if (this.observed != null) {
			this.observed.waitedSince(asked);
		}
	}

	long peak() {
		return this.peak;
	}

	/** Makes the call. The last attempt's scope stays open until {@link #close}. */
	<T> T make(long expected, Kind kind, SessionAllocator.NativeCall<T> call) throws OrtException {
		long need = expected;
		long pause = 0;
		while (true) {
			long kept = (this.group != null) ? this.group.heldBytes() : 0;
			try {
				return attempt(begin(kept, need, kind), call);
			}
			catch (CudaOutOfMemoryException ex) {
				boolean hopeless = kept + this.peak > this.device.bookings.roomEver(this.account);
				if (ex.reason() != Reason.DEADLOCK || hopeless || this.job.hasLostForGood() || nanosLeft() == 0) {
					throw explain(ex, hopeless, kept + this.peak);
				}
			}
			endAttempt();
			need = 2 * Math.min(Math.max(need, this.peak), this.device.heap.capacity());
			// One that keeps losing waits for something that bookings do not see.
			LockSupport.parkNanos(Math.min(pause, nanosLeft()));
			if (Thread.currentThread().isInterrupted()) {
				throw new WaitInterruptedException("Interrupted while the model " + Text.quote(this.home.usage().name)
						+ " was waiting for memory.", new InterruptedException());
			}
			this.home.usage().retries.increment();
			pause = Math.min(LONGEST_PAUSE_NANOS, Math.max(FIRST_PAUSE_NANOS, 2 * pause));
		}
	}

	/** {@code kept} is what the attempt holds from its start, besides its need. */
	private Work begin(long kept, long need, Kind kind) {
		DeviceStream stream = this.home.stream().state();
		Booking booked = book(new Request(stream, kept + need, this.account, List.of()));
		this.booking = booked;
		Scope opened = this.device.scopes.openOn(stream, this.account, this.home.usage().name,
				Duration.ofNanos(nanosLeft()));
		opened.observed = this.observed;
		this.scope = opened;
		if (this.group != null) {
			opened.use(List.of(this.group), 0, (noReservation) -> {
			});
		}
		return kind.begin(opened, (held) -> booked.raiseTo(kept + held), this::nanosLeft);
	}

	private Booking book(Request need) {
		long asked = clockIfObserved();
		try {
			return this.device.bookings.book(need, this.job::keepsMemory, nanosLeft());
		}
		finally {
			waitedSince(asked);
		}
	}

	/** Waits for the queued work, so that a fault surfaces in the run that caused it. */
	private void endAttempt() {
		Scope opened = this.scope;
		try (Booking booked = this.booking) {
			this.scope = null;
			this.booking = null;
			if (opened != null) {
				opened.close();
			}
		}
	}

	/** While the context is bound, closing the pool frees nothing under the call. */
	private <T> T attempt(Work work, SessionAllocator.NativeCall<T> call) throws OrtException {
		try {
			return this.home.pool().withContext(() -> {
				try {
					return this.home.allocator().serve(work, call);
				}
				catch (OrtException ex) {
					throw new Failed(ex);
				}
			});
		}
		catch (Failed failed) {
			if (work.failure != null) {
				throw Cleanup.unchecked(work.failure);
			}
			throw failed.original;
		}
		catch (IllegalStateException ex) {
			this.device.lifecycle.requireSound();
			throw ex;
		}
		finally {
			this.peak = Math.max(this.peak, work.peak);
			keepSurvivors(work);
			work.end();
		}
	}

	/**
	 * What ONNX Runtime still holds is its own to free: the weights, an operator's cache,
	 * or on the CPU the results.
	 */
	private void keepSurvivors(Work work) {
		for (Span span : work.scope.disown()) {
			if (work instanceof Load || !this.home.backend().simulated()) {
				try {
					span.markLongLived();
				}
				catch (IllegalStateException ex) {
					// Another thread has freed it, or the pool is closed.
				}
			}
		}
	}

	private long nanosLeft() {
		return Math.max(0, this.home.timeoutNanos() - this.job.age());
	}

	private CudaOutOfMemoryException explain(CudaOutOfMemoryException refusal, boolean hopeless, long needed) {
		String model = "The model " + Text.quote(this.home.usage().name);
		String least = model + " needs at least " + Text.bytes(needed) + " at once, ";
		Reason reason = refusal.reason();
		String message = model + " is short of memory. " + refusal.getMessage();
		if (hopeless) {
			message = least + "and can have only " + Text.bytes(this.device.bookings.roomEver(this.account))
					+ " beside the long-lived memory. Use smaller inputs, or raise the limit. "
					+ ((reason == Reason.DEADLOCK) ? holders() : refusal.getMessage());
			reason = (reason == Reason.DEADLOCK) ? Reason.TOO_LARGE : reason;
		}
		else if (reason == Reason.DEADLOCK && this.job.hasLostForGood()) {
			message = least + "which does not fit beside the scopes of its caller and of others that wait."
					+ " Hold less memory during the call, or raise the limit. " + holders();
		}
		CudaOutOfMemoryException named = new CudaOutOfMemoryException(reason, refusal.requestedBytes(), message);
		named.initCause(refusal);
		return named;
	}

	private String holders() {
		return "Largest holders: " + this.device.labels.describe(this.device.heap.used()) + ".";
	}

	@Override
	public void close() {
		try {
			endAttempt();
		}
		finally {
			if (this.turns != null) {
				this.turns.leave(this.job);
			}
			this.device.scopes.endJob();
		}
	}

	@FunctionalInterface
	interface Kind {

		Work begin(Scope scope, LongConsumer onPeak, LongSupplier nanosLeft);

	}

	/** Carries ONNX Runtime's checked exception from a stand-in thread. */
	private static final class Failed extends RuntimeException {

		private static final long serialVersionUID = 1L;

		private final OrtException original;

		Failed(OrtException original) {
			super(null, original, false, false);
			this.original = original;
		}

	}

}
