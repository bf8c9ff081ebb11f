package io.cudapool.guest.replay;

import java.util.List;

import io.cudapool.Internals;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.guest.OrtTensors;
import org.jspecify.annotations.Nullable;

/** Turns an ordinary run that has just ended into a graph, and checks that against it. */
final class Captures {

	/** Larger inputs and outputs take longer to copy than a replay saves. */
	static final long MOST_STAGED_BYTES = 16 << 20;

	/** Twice what a lane's stream and graphs take of the card, outside the pool. */
	private static final long ROOM_FOR_A_LANE = 128 << 20;

	private final Replays.Model model;

	private final GraphCache cache;

	private final Recorder recorder;

	private final RegionRuns runs;

	Captures(Replays.Model model, GraphCache cache, Recorder recorder, RegionRuns runs) {
		this.runs = runs;
		this.model = model;
		this.cache = cache;
		this.recorder = recorder;
	}

	/** None are, once an operator has kept a block of a region. */
	boolean arePossible() {
		return this.runs.seized.isEmpty();
	}

	/**
	 * Adds a graph to the cache, or throws the reason. The caller has the session to
	 * itself.
	 */
	void capture(Shape shape, Original original) {
		Layout layout = Layout.of(original.outputs);
		if (layout == null) {
			throw new Unfit("An output is empty, or is not a tensor of numbers.");
		}
		if (shape.layout().bytes() + layout.bytes() > MOST_STAGED_BYTES) {
			throw new Unfit("A run's inputs and outputs take more than " + Text.bytes(MOST_STAGED_BYTES) + ".");
		}
		Graph stale = this.cache.ask(GraphTable::makeWay);
		if (stale != null) {
			onLane(stale.lane, () -> discard(stale));
		}
		Graph graph = new Graph(shape, layout, laneFor(shape));
		graph.ordinaryNanos = original.nanos;
		graph.lane.load.addAndGet(GraphTable.LOAD_OF_CAPTURE);
		try {
			onLane(graph.lane, () -> record(graph, original));
		}
		finally {
			graph.lane.load.addAndGet(-GraphTable.LOAD_OF_CAPTURE);
		}
	}

	private void record(Graph graph, Original original) {
		try {
			graph.lane.memory.stageAtLeast(graph.stagedBytes());
			OrtTensors.pack(original.inputs, graph.stagedInputs());
			this.recorder.record(graph, original.stream, original.peakBytes);
			if (!OrtTensors.areIn(original.outputs, graph.stagedOutputs())) {
				throw new IllegalStateException("Its replay gave other bits than its ordinary run.");
			}
			graph.lane.graphs.add(graph);
			this.cache.tell((table) -> table.add(graph));
		}
		catch (RuntimeException | Error ex) {
			// The lane's other graphs would overwrite a block that an operator has kept.
			if (graph.lane.graphs.isEmpty() || this.runs.seized.contains(graph.lane)) {
				this.cache.drop(graph.lane::equals);
			}
			discard(graph);
			throw ex;
		}
	}

	private void discard(Graph graph) {
		graph.lane.graphs.remove(graph);
		this.recorder.destroy(List.of(graph));
		graph.constants.forEach(graph.lane.memory::giveBack);
	}

	/** An idle lane, or else a new one, or else the quietest. */
	private ReplayLane laneFor(Shape shape) {
		ReplayLane lane = this.cache.ask((table) -> table.idleLaneWithout(shape));
		if (lane == null && this.cache.ask(GraphTable::mayOpenLane)
				&& (this.model.onHost() || Internals.guests(this.model.pool()).spareOnCard() >= ROOM_FOR_A_LANE)) {
			lane = new ReplayLane(this.model.lanes(),
					new LaneMemory(this.model, new RunCredit(this.model.credit().get().payer())));
			lane = this.cache.add(lane) ? lane : null;
		}
		lane = (lane != null) ? lane : this.cache.ask((table) -> table.quietestLaneWithout(shape));
		if (lane == null) {
			throw new Postponed("The card has no memory to spare.");
		}
		return lane;
	}

	/** Does nothing if the lane's memory has gone back. */
	private void onLane(ReplayLane lane, Runnable action) {
		if (lane.hold()) {
			lane.lock.lock();
			try {
				action.run();
			}
			finally {
				lane.lock.unlock();
				this.cache.release(lane, false);
			}
		}
	}

	/**
	 * The ordinary run that a graph must reproduce, with the {@code OrtValue*}s of its
	 * tensors.
	 *
	 * @param stream as {@link Recorder#record} has it, like {@code peakBytes}
	 */
	@SuppressWarnings("ArrayRecordComponent")
	record Original(long[] inputs, long[] outputs, @Nullable DeviceStream stream, long peakBytes, long nanos) {

	}

}
