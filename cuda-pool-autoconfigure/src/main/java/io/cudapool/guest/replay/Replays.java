package io.cudapool.guest.replay;

import java.lang.System.Logger.Level;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.BiFunction;
import java.util.function.Supplier;

import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.PinnedPool;
import io.cudapool.driver.CaptureGate;
import io.cudapool.engine.admission.Lanes;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Models;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.Internal;
import io.cudapool.guest.OrtTensors;
import org.jspecify.annotations.Nullable;

/**
 * The replays of one session. Each of its runs, replayed or not, is a {@link Run} here.
 * <p>
 * Ordinary runs share the session's lock, and one that captures has it alone: ONNX
 * Runtime would otherwise give the captured stream to another.
 */
@Internal
public final class Replays {

	/**
	 * Ordinary runs keep to one lane until so many have found no graph, or have taken so
	 * long. Lanes never close, and those of a burst at start-up would never be used
	 * again.
	 */
	private static final int MISSES_FOR_LANES = 256;

	private static final long MISSED_NANOS_FOR_LANES = TimeUnit.SECONDS.toNanos(2);

	/** So many replays make up for a miss. */
	private static final int REPLAYS_FOR_A_MISS = 16;

	private final Model model;

	private final RegionRuns runs;

	private final Recorder recorder;

	private final GraphCache cache;

	private final Captures captures;

	private final ReentrantReadWriteLock session = new ReentrantReadWriteLock();

	private final LongAdder replayed = new LongAdder();

	private final AtomicLong misses = new AtomicLong();

	private final AtomicLong missedNanos = new AtomicLong();

	/** How long the last ordinary run took. */
	private volatile long ordinaryNanos;

	/** That of the last capture. */
	private volatile @Nullable Shape planned;

	private volatile @Nullable String reason;

	public Replays(Model model) {
		this.model = model;
		this.runs = new RegionRuns(model);
		this.recorder = model.onHost ? new SimulatedRecorder(this.runs) : new CudaRecorder(model, this.runs);
		this.cache = new GraphCache(model, new GraphTable(2 * model.concurrency, new Recurrence(model.convolves)),
				this.recorder);
		this.captures = new Captures(model, this.cache, this.recorder);
		model.lanes.allow(1);
		Internals.guests(model.pool).cacheHost().attach(this.cache);
	}

	/** Begins a run that cannot be replayed. */
	public Run ordinary(String why) {
		giveWay(why);
		return new Run(null, new long[0]);
	}

	/** Begins a run, whose {@code values} must live until it ends. It takes no lock. */
	public Run begin(List<String> inputs, long[] values, List<String> outputs) {
		Layout layout = Layout.of(values);
		return (layout != null) ? new Run(new Shape(inputs, layout, outputs), values)
				: ordinary("An input is empty, is on the device, or is not a tensor of numbers.");
	}

	private void giveWay(String why) {
		this.reason = why;
		this.model.lanes.allow(this.model.concurrency);
	}

	/** Drops every graph, before something that they may refer to is freed. */
	public void forget() {
		this.cache.dropAllAndWait();
	}

	public Models.Replays figures() {
		return this.cache.ask((table) -> new Models.Replays(this.replayed.sum(), table.count(),
				table.lanes.stream().mapToLong((lane) -> lane.memory.bytes()).sum(), this.reason));
	}

	/** The runs that wait for a replay's lane. */
	public int waiting() {
		return this.cache.ask((table) -> table.lanes.stream().mapToInt((lane) -> lane.gate.waiting()).sum());
	}

	/** Gives everything back, once the session's last run has ended. */
	public void close() {
		this.cache.drop((any) -> true);
		Internals.guests(this.model.pool).cacheHost().detach(this.cache);
		this.runs.seized.forEach((lane) -> this.cache.release(lane, false));
		this.cache.dispose();
	}

	/** One run, from its routing to its end. One thread at a time uses it. */
	public final class Run {

		private final @Nullable Shape shape;

		private final long[] inputs;

		private @Nullable Graph graph;

		/** Whether it goes the ordinary way to capture a further graph. */
		private boolean sent;

		private boolean capturing;

		private Run(@Nullable Shape shape, long[] inputs) {
			this.shape = shape;
			this.inputs = inputs;
		}

		/**
		 * Returns the lane to queue for, and to {@link #leave} in the end; or null if it
		 * is to be ordinary.
		 */
		public @Nullable Lanes route() {
			Shape known = this.shape;
			if (known != null) {
				Replays.this.cache.tell((table) -> {
					this.graph = table.route(known);
					this.sent = this.graph == null && table.has(known);
				});
			}
			return (this.graph != null) ? this.graph.lane.gate : null;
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
		 * @param taker given the outputs' layout and their {@code OrtValue*}s, which it
		 * owns
		 * @return null if it is to be ordinary after all
		 */
		public <T> @Nullable T replay(BiFunction<Layout, long[], T> taker) {
			Graph own = Objects.requireNonNull(this.graph);
			long[] outputs = own.lane.hold() ? launch(own) : null;
			if (outputs == null) {
				return null;
			}
			Replays.this.replayed.increment();
			return taker.apply(own.outputs, outputs);
		}

		private long @Nullable [] launch(Graph own) {
			own.lane.lock.lock();
			try {
				if (!own.lane.graphs.contains(own)
						|| !Replays.this.cache.ask((table) -> table.lanes.contains(own.lane))) {
					return null;
				}
				OrtTensors.pack(this.inputs, own.stagedInputs());
				Replays.this.recorder.launch(own);
				return OrtTensors.unpack(own.outputs.words, own.stagedOutputs());
			}
			catch (CudaPoolException | IllegalStateException ex) {
				Replays.this.cache.drop(own.lane::equals);
				Internals.guests(Replays.this.model.pool).lifecycle.requireSound();
				fail(own.shape, "A replay failed. ", ex);
				return null;
			}
			finally {
				own.lane.lock.unlock();
				Replays.this.cache.release(own.lane, false);
			}
		}

		/**
		 * Precedes each attempt at an ordinary run, which must then {@link #exit} on this
		 * thread.
		 */
		public void enter() {
			Shape known = this.shape;
			if (!Replays.this.cache.isOpen()) {
				giveWay("Requests are waiting for memory, or an allocation log is being recorded.");
			}
			else if (known != null && CaptureGate.isFree() && Replays.this.runs.seized.isEmpty()
					&& Replays.this.cache.ask((table) -> table.beginCapture(known, this.sent))) {
				this.capturing = tryAlone();
				if (!this.capturing) {
					Replays.this.cache.tell(GraphTable::endCapture);
				}
			}
			if (!this.capturing) {
				Replays.this.session.readLock().lock();
			}
			if (Replays.this.model.convolves && !Objects.equals(known, Replays.this.planned)) {
				forget();
			}
		}

		/** The others end soon, unless they wait for memory. */
		private boolean tryAlone() {
			try {
				return Replays.this.session.writeLock().tryLock(2 * Replays.this.ordinaryNanos, TimeUnit.NANOSECONDS);
			}
			catch (InterruptedException ex) {
				// An interrupt is nobody's on a lane.
				return false;
			}
		}

		/**
		 * Follows an ordinary run that gave a result, and captures it if that is due. No
		 * failure of the capture reaches the caller.
		 * @param outputs gives the result's {@code OrtValue*}s
		 * @param stream ONNX Runtime's stream in that run, if it had exactly one
		 */
		public void ended(Supplier<long[]> outputs, @Nullable DeviceStream stream, long peakBytes, long nanos) {
			// The first run starts the libraries.
			boolean first = Replays.this.ordinaryNanos == 0;
			Replays.this.ordinaryNanos = nanos;
			Shape known = this.shape;
			if (known != null && this.capturing) {
				try {
					Replays.this.planned = known;
					Replays.this.captures.capture(known, this.inputs, outputs.get(), stream, peakBytes);
				}
				catch (Postponed ex) {
					Replays.this.reason = ex.getMessage();
				}
				catch (RuntimeException | OutOfMemoryError ex) {
					fail(known, "A run could not be captured. ", ex);
				}
			}
			else if (!first) {
				countMiss(nanos);
			}
		}

		private void countMiss(long nanos) {
			long count = Replays.this.misses.incrementAndGet();
			long unpaid = count - Replays.this.replayed.sum() / REPLAYS_FOR_A_MISS;
			if (unpaid >= MISSES_FOR_LANES
					|| Replays.this.missedNanos.addAndGet(nanos) / count * unpaid >= MISSED_NANOS_FOR_LANES) {
				Replays.this.model.lanes.allow(Replays.this.model.concurrency);
			}
		}

		private void fail(Shape failed, String what, Throwable cause) {
			Log.at(Level.DEBUG, "The model " + Text.quote(Replays.this.model.name) + ": " + what, cause);
			Replays.this.cache.tell((table) -> table.recurrence.noteFailure(failed));
			giveWay(what + cause.getMessage());
		}

		public void exit() {
			if (this.capturing) {
				this.capturing = false;
				Replays.this.session.writeLock().unlock();
				Replays.this.cache.tell(GraphTable::endCapture);
			}
			else {
				Replays.this.session.readLock().unlock();
			}
		}

	}

	/**
	 * What the replays must know of their model.
	 *
	 * @param session its {@code OrtSession*}
	 * @param onHost whether it runs on the CPU, beside the simulator
	 * @param convolves whether it has a convolution. That keeps a plan of cuDNN's for the
	 * last shape alone, and the plan's kernels may go with it, so only that shape has
	 * graphs
	 * @param lanes those of its ordinary runs, of which it may have {@code concurrency}
	 */
	public record Model(String name, long session, DevicePool pool, PinnedPool pinned, boolean onHost,
			boolean convolves, Lanes lanes, int concurrency, Supplier<RunCredit> credit, Allocator allocator) {

	}

	/** The allocator of the model's session. */
	public interface Allocator {

		/**
		 * Makes a call into ONNX Runtime, whose requests on this thread go to a region.
		 */
		void within(Region region, Runnable call);

		/** Whether any block that ONNX Runtime has of the pool starts in a range. */
		boolean hasAnyIn(long start, long bytes);

	}

}
