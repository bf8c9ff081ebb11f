package io.cudapool.guest.replay;

import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.function.BiFunction;
import java.util.function.Supplier;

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

	/** The {@code OrtValue*}s that its replay gave. */
	private long @Nullable [] outputs;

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
		return ahead == 0 || (ahead <= this.replays.model.device().maxWaiters()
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
		this.replays.cache.onLane(own.lane, () -> launch(own));
		if (this.outputs == null) {
			return null;
		}
		this.replays.cache.countHit();
		return taker.apply(own.outputs, this.outputs);
	}

	private void launch(Graph own) {
		try {
			if (own.equals(own.lane.graphs.get(own.shape))) {
				OrtTensors.pack(this.inputs, own.stagedInputs());
				this.replays.recorder.launch(own);
				this.outputs = OrtTensors.unpack(own.outputs.words, own.stagedOutputs());
			}
		}
		catch (CudaPoolException | IllegalStateException ex) {
			this.replays.cache.drop(own.lane::equals);
			this.replays.model.device().lifecycle.requireSound();
			this.replays.fail(own.shape, "A replay failed. ", ex);
		}
	}

	/**
	 * Lets an attempt at an ordinary run into the session, until it {@linkplain #exit
	 * exits} on this thread. One that is to capture has the session to itself.
	 */
	public void enter() {
		Shape known = this.shape;
		this.capturing = known != null && capturesArePossible()
				&& this.replays.cache.ask((table) -> table.beginCapture(known, this.sent)) && tryAlone();
		if (!this.capturing) {
			this.replays.session.readLock().lock();
		}
		if (this.replays.model.convolves() && (known == null || !this.replays.cache.ask((table) -> table.has(known)))) {
			// It may replace the plan that another shape's graphs rely on.
			this.replays.forget();
		}
	}

	private boolean capturesArePossible() {
		if (!this.replays.cache.isOpen()) {
			this.replays.giveWay("Requests are waiting for memory, or the pool is giving memory back.");
			return false;
		}
		if (CaptureGate.isInUse()) {
			this.replays.explain("Nothing is captured while a session is created or closed,"
					+ " or a model with unknown operators runs.");
		}
		return CaptureGate.isFree() && !this.replays.recorder.hasLostBlock;
	}

	/** The others end soon, unless they wait for memory. */
	private boolean tryAlone() {
		try {
			if (this.replays.session.writeLock().tryLock(2 * this.replays.ordinaryNanos, TimeUnit.NANOSECONDS)) {
				return true;
			}
		}
		catch (InterruptedException ex) {
			// An interrupt is nobody's on a lane.
		}
		this.replays.cache.tell(GraphTable::endCapture);
		return false;
	}

	/**
	 * Follows an ordinary run that gave a result, and captures it if that is due. No
	 * failure of the capture reaches the caller.
	 * @param values gives the result's {@code OrtValue*}s
	 * @param stream ONNX Runtime's stream in that run, if it had exactly one
	 */
	public void ended(Supplier<long[]> values, @Nullable DeviceStream stream, long peakBytes, long nanos) {
		this.replays.ordinaryNanos = nanos;
		if (this.shape != null && this.capturing) {
			new Capture(this.replays, this.shape, this.inputs, values.get(), stream, peakBytes, nanos).make();
		}
		else {
			this.replays.ordinaryLanes.noteMiss(nanos, this.replays.cache.hits());
		}
	}

	public void exit() {
		if (this.capturing) {
			this.replays.session.writeLock().unlock();
			this.replays.cache.tell(GraphTable::endCapture);
		}
		else {
			this.replays.session.readLock().unlock();
		}
	}

}
