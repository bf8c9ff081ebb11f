package io.cudapool.guest.replay;

import java.util.Objects;
import java.util.function.BiFunction;
import java.util.function.Supplier;

import io.cudapool.Internals;
import io.cudapool.driver.CaptureGate;
import io.cudapool.engine.admission.Lanes;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.Internal;
import io.cudapool.guest.OrtTensors;
import org.jspecify.annotations.Nullable;

/** One run, from its routing to its end. One thread at a time uses it. */
@Internal
public final class Run {

	private final Replays replays;

	/** Null if it cannot be replayed. */
	private final @Nullable Shape shape;

	private final long[] inputs;

	private @Nullable Graph graph;

	/** Whether it goes the ordinary way to capture a further graph. */
	private boolean sent;

	private boolean capturing;

	Run(Replays replays, @Nullable Shape shape, long[] inputs) {
		this.replays = replays;
		this.shape = shape;
		this.inputs = inputs;
	}

	/**
	 * Returns the lane to queue for, and to {@link #leave} in the end; or null if it is
	 * to be ordinary.
	 */
	public @Nullable Lanes route() {
		Shape known = this.shape;
		if (known != null) {
			this.replays.cache.tell((table) -> {
				this.graph = table.route(known);
				this.sent = this.graph == null && table.has(known);
				if (this.graph != null && !canWaitFor(this.graph)) {
					leave();
					this.replays.giveWay("The lane of a run's graph was busy, and the run could not wait for it.");
				}
			});
		}
		return (this.graph != null) ? this.graph.lane.gate : null;
	}

	/**
	 * Whether it may queue, and the runs that are ahead of it will take less than half of
	 * its timeout.
	 */
	private boolean canWaitFor(Graph own) {
		int ahead = own.lane.load.get() - 1;
		return ahead == 0 || (ahead <= this.replays.maxWaiters
				&& ahead * own.ordinaryNanos < this.replays.model.timeoutNanos() / 2);
	}

	/** Leaving again does nothing. */
	public void leave() {
		if (this.graph != null) {
			this.graph.lane.load.decrementAndGet();
			this.graph = null;
		}
	}

	/**
	 * Replays it, once it has its lane.
	 * @param taker given the outputs' layout and their {@code OrtValue*}s, which it owns
	 * @return null if it is to be ordinary after all
	 */
	public <T> @Nullable T replay(BiFunction<Layout, long[], T> taker) {
		Graph own = Objects.requireNonNull(this.graph);
		long[] outputs = own.lane.hold() ? launch(own) : null;
		if (outputs == null) {
			return null;
		}
		this.replays.cache.countHit();
		return taker.apply(own.outputs, outputs);
	}

	private long @Nullable [] launch(Graph own) {
		GraphCache cache = this.replays.cache;
		own.lane.lock.lock();
		try {
			if (!own.lane.graphs.contains(own) || !cache.ask((table) -> table.lanes.contains(own.lane))) {
				return null;
			}
			OrtTensors.pack(this.inputs, own.stagedInputs());
			this.replays.recorder.launch(own);
			return OrtTensors.unpack(own.outputs.words, own.stagedOutputs());
		}
		catch (CudaPoolException | IllegalStateException ex) {
			cache.drop(own.lane::equals);
			Internals.guests(this.replays.model.pool()).lifecycle.requireSound();
			this.replays.fail(own.shape, "A replay failed. ", ex);
			return null;
		}
		finally {
			own.lane.lock.unlock();
			cache.release(own.lane, false);
		}
	}

	/**
	 * Precedes each attempt at an ordinary run, which must then {@link #exit} on this
	 * thread.
	 */
	public void enter() {
		boolean possible = false;
		if (!this.replays.cache.isOpen()) {
			this.replays.giveWay("Requests are waiting for memory, or the pool is giving memory back.");
		}
		else if (CaptureGate.isFree()) {
			possible = this.replays.captures.arePossible();
		}
		else if (this.shape != null && CaptureGate.isInUse()) {
			this.replays.explain("Nothing is captured while a session is created or closed,"
					+ " or a model with unknown operators runs.");
		}
		this.capturing = this.replays.turns.enter(this.shape, possible, this.sent);
	}

	/**
	 * Follows an ordinary run that gave a result, and captures it if that is due. No
	 * failure of the capture reaches the caller.
	 * @param outputs gives the result's {@code OrtValue*}s
	 * @param stream ONNX Runtime's stream in that run, if it had exactly one
	 */
	public void ended(Supplier<long[]> outputs, @Nullable DeviceStream stream, long peakBytes, long nanos) {
		CaptureTurns turns = this.replays.turns;
		turns.noteRun(nanos);
		Shape known = this.shape;
		if (known == null || !this.capturing) {
			this.replays.ordinaryLanes.noteMiss(nanos, this.replays.cache.hits());
			return;
		}
		try {
			this.replays.captures.capture(known,
					new Captures.Original(this.inputs, outputs.get(), stream, peakBytes, nanos));
			turns.noteCaptured(known);
		}
		catch (Unfit ex) {
			turns.passOver(known);
			this.replays.giveWay(String.valueOf(ex.getMessage()));
		}
		catch (Postponed ex) {
			turns.postpone(known);
			this.replays.explain(String.valueOf(ex.getMessage()));
		}
		catch (RuntimeException | OutOfMemoryError ex) {
			this.replays.fail(known, "A run could not be captured. ", ex);
		}
	}

	public void exit() {
		this.replays.turns.exit(this.capturing);
		this.capturing = false;
	}

}
