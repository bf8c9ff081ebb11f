package io.cudapool.guest.replay;

import java.util.List;

import io.cudapool.engine.base.Text;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.guest.OrtTensors;
import org.jspecify.annotations.Nullable;

/**
 * Turns an ordinary run that has just ended into a graph, and checks that against it.
 *
 * @param inputs the run's {@code OrtValue*}s, like {@code outputs}
 * @param stream as {@link Recorder#record} has it, like {@code peakBytes}
 * @param nanos how long the run took
 */
@SuppressWarnings("ArrayRecordComponent")
record Capture(Replays replays, Shape shape, long[] inputs, long[] outputs, @Nullable DeviceStream stream,
		long peakBytes, long nanos) {

	/** Larger inputs and outputs take longer to copy than a replay saves. */
	private static final long MOST_STAGED_BYTES = 16 << 20;

	/** Twice what a lane's stream and graphs take of the card, outside the pool. */
	private static final long ROOM_FOR_A_LANE = 128 << 20;

	/**
	 * Adds a graph to the cache, or has the model say why not. The caller has the session
	 * to itself.
	 */
	void make() {
		try {
			Layout layout = Layout.of(this.outputs);
			if (layout == null) {
				passOver("An output is empty, or is not a tensor of numbers.");
			}
			else if (this.shape.layout().bytes() + layout.bytes() > MOST_STAGED_BYTES) {
				passOver("A run's inputs and outputs take more than " + Text.bytes(MOST_STAGED_BYTES) + ".");
			}
			else {
				add(layout);
			}
		}
		catch (Postponed ex) {
			this.replays.cache.tell((table) -> table.recurrence.rest(this.shape, 1));
			this.replays.explain(String.valueOf(ex.getMessage()));
		}
		catch (RuntimeException | OutOfMemoryError ex) {
			this.replays.fail(this.shape, "A run could not be captured. ", ex);
		}
	}

	/** For a shape that is not worth a graph, which is no sign that others will fail. */
	private void passOver(String why) {
		this.replays.cache.tell((table) -> table.recurrence.rest(this.shape, Recurrence.LONGEST_REST));
		this.replays.giveWay(why);
	}

	private void add(Layout layout) {
		GraphCache cache = this.replays.cache;
		Graph stale = cache.ask(GraphTable::toEvict);
		if (stale != null) {
			cache.onLane(stale.lane, () -> discard(stale));
		}
		Graph graph = new Graph(this.shape, layout, chooseLane(cache));
		graph.ordinaryNanos = this.nanos;
		graph.lane.load.addAndGet(GraphTable.LOAD_OF_CAPTURE);
		try {
			cache.onLane(graph.lane, () -> record(graph));
		}
		finally {
			graph.lane.load.addAndGet(-GraphTable.LOAD_OF_CAPTURE);
		}
	}

	/** An idle lane, or else a new one, or else the quietest. */
	private ReplayLane chooseLane(GraphCache cache) {
		Replays.Model model = this.replays.model;
		ReplayLane lane = cache.ask((table) -> table.idleLaneWithout(this.shape));
		if (lane == null && cache.ask(GraphTable::mayOpenLane)
				&& (model.onHost() || model.device().spareOnCard() >= ROOM_FOR_A_LANE)) {
			lane = new ReplayLane(model.lanes(), new LaneMemory(model));
			lane = cache.add(lane) ? lane : null;
		}
		lane = (lane != null) ? lane : cache.ask((table) -> table.quietestLaneWithout(this.shape));
		if (lane == null) {
			throw new Postponed("The card has no memory to spare.");
		}
		return lane;
	}

	private void record(Graph graph) {
		try {
			graph.lane.memory.stageAtLeast(graph.stagedBytes());
			OrtTensors.pack(this.inputs, graph.stagedInputs());
			this.replays.recorder.record(graph, this.stream, this.peakBytes);
			if (!OrtTensors.areIn(this.outputs, graph.stagedOutputs())) {
				throw new IllegalStateException("Its replay gave other bits than its ordinary run.");
			}
			this.replays.cache.tell((table) -> table.add(graph));
		}
		catch (RuntimeException | Error ex) {
			// The lane's other graphs would overwrite a block that an operator has kept.
			if (graph.lane.graphs.isEmpty() || this.replays.recorder.hasLostBlock) {
				this.replays.cache.drop(graph.lane::equals);
			}
			discard(graph);
			throw ex;
		}
	}

	private void discard(Graph graph) {
		graph.lane.graphs.remove(graph.shape);
		this.replays.recorder.destroy(List.of(graph));
		graph.constants.forEach((chunk) -> graph.lane.memory.giveBack(chunk, false));
	}

}
