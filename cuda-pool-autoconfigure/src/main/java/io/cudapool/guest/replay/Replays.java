package io.cudapool.guest.replay;

import java.lang.System.Logger.Level;
import java.util.List;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.Supplier;

import io.cudapool.PinnedPool;
import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.admission.Lanes;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Models;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/** The replays of one session. Each of its runs, replayed or not, is a {@link Run}. */
@Internal
public final class Replays {

	final Model model;

	final Recorder recorder;

	final GraphCache cache;

	final OrdinaryLanes ordinaryLanes;

	/**
	 * Ordinary runs share it. One that captures has it alone, or ONNX Runtime would give
	 * the captured stream to another.
	 */
	final ReadWriteLock session = new ReentrantReadWriteLock();

	/**
	 * How long ONNX Runtime took for the last ordinary run. It bounds the wait for the
	 * session, and so must not include one.
	 */
	volatile long ordinaryNanos;

	private volatile @Nullable String reason;

	public Replays(Model model) {
		this.model = model;
		this.recorder = model.onHost ? new SimulatedRecorder(model) : new CudaRecorder(model);
		this.cache = new GraphCache(model, new GraphTable(2 * model.concurrency, new Recurrence(model.convolves)),
				this.recorder);
		this.ordinaryLanes = new OrdinaryLanes(model.lanes, model.concurrency, model.timeoutNanos,
				model.device.maxWaiters());
		model.device.cacheHost().attach(this.cache);
	}

	/** Begins a run that cannot be replayed. */
	public Run ordinary(String why) {
		giveWay(why);
		return new Run(this, null, new long[0]);
	}

	/** Begins a run, whose {@code values} must live until it ends. It takes no lock. */
	public Run begin(List<String> inputs, long[] values, List<String> outputs) {
		Layout layout = Layout.of(values);
		return (layout != null) ? new Run(this, new Shape(inputs, layout, outputs), values)
				: ordinary("An input is empty, is on the device, or is not a tensor of numbers.");
	}

	/** Says why a run was ordinary. */
	void explain(String why) {
		this.reason = why;
	}

	/** As {@link #explain}, where more such runs must be expected. */
	void giveWay(String why) {
		explain(why);
		this.ordinaryLanes.allowAll();
	}

	/** Counts against a shape that its capture or its replay has failed. */
	void fail(Shape shape, String what, Throwable cause) {
		Log.at(Level.DEBUG, "The model " + Text.quote(this.model.name) + ": " + what, cause);
		this.cache.tell((table) -> table.recurrence.noteFailure(shape));
		giveWay(what + cause.getMessage());
	}

	/** Drops every graph, before something that they may refer to is freed. */
	public void forget() {
		this.cache.dropAllAndWait();
	}

	public Models.Replays figures() {
		return this.cache.ask((table) -> new Models.Replays(this.cache.hits(), table.count(),
				table.lanes.stream().mapToLong((lane) -> lane.memory.bytes()).sum(), this.reason));
	}

	public long pinnedBytes() {
		return this.cache.ask((table) -> table.lanes.stream().mapToLong((lane) -> lane.memory.pinnedBytes()).sum());
	}

	/** Gives everything back, once the session's last run has ended. */
	public void close() {
		this.cache.close();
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
	public record Model(String name, long session, GuestAccess device, PinnedPool pinned, boolean onHost,
			boolean convolves, Lanes lanes, int concurrency, long timeoutNanos, Supplier<RunCredit> credit,
			Allocator allocator) {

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
