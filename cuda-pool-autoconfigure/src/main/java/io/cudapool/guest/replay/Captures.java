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

	Captures(Replays.Model model, GraphCache cache, Recorder recorder) {
		this.model = model;
		this.cache = cache;
		this.recorder = recorder;
	}

	/**
	 * Adds a graph to the cache, or throws the reason. The caller has the session to
	 * itself.
	 * @param stream as {@link Recorder#record} has it, like {@code peakBytes}
	 */
	void capture(Shape shape, long[] inputs, long[] outputs, @Nullable DeviceStream stream, long peakBytes) {
		Layout layout = Layout.of(outputs);
		if (layout == null) {
			throw new IllegalStateException("An output is empty, or is not a tensor of numbers.");
		}
		if (shape.layout().bytes() + layout.bytes() > MOST_STAGED_BYTES) {
			throw new IllegalStateException(
					"Its inputs and outputs take more than " + Text.bytes(MOST_STAGED_BYTES) + ".");
		}
		Graph stale = this.cache.ask(GraphTable::makeWay);
		if (stale != null) {
			onLane(stale.lane, () -> discard(stale));
		}
		Graph graph = new Graph(shape, layout, laneFor(shape));
		graph.lane.load.addAndGet(GraphTable.LOAD_OF_CAPTURE);
		try {
			onLane(graph.lane, () -> record(graph, inputs, outputs, stream, peakBytes));
		}
		finally {
			graph.lane.load.addAndGet(-GraphTable.LOAD_OF_CAPTURE);
		}
	}

	private void record(Graph graph, long[] inputs, long[] outputs, @Nullable DeviceStream stream, long peakBytes) {
		try {
			graph.lane.memory.stageAtLeast(graph.stagedBytes());
			OrtTensors.pack(inputs, graph.stagedInputs());
			this.recorder.record(graph, stream, peakBytes);
			if (!OrtTensors.areIn(outputs, graph.stagedOutputs())) {
				throw new IllegalStateException("Its replay gave other bits than its ordinary run.");
			}
			graph.lane.graphs.add(graph);
			this.cache.tell((table) -> table.add(graph));
		}
		catch (RuntimeException | Error ex) {
			discard(graph);
			if (graph.lane.graphs.isEmpty()) {
				this.cache.drop(graph.lane::equals);
			}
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
				&& Internals.guests(this.model.pool()).spareOnCard() >= ROOM_FOR_A_LANE) {
			lane = new ReplayLane(this.model.name(),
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

}
