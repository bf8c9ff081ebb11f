package io.cudapool.guest.replay;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

import io.cudapool.guest.OrtTensors;

/**
 * Has ONNX Runtime run from a graph's input block into its output block, in its region.
 */
final class RegionRuns {

	private final Replays.Model model;

	/**
	 * Lanes in whose regions ONNX Runtime has kept a block, and which must outlast it.
	 */
	final Queue<ReplayLane> seized = new ConcurrentLinkedQueue<>();

	RegionRuns(Replays.Model model) {
		this.model = model;
	}

	/** {@code waits} is false to return once the work is queued. */
	void run(Graph graph, boolean waits) {
		Region region = graph.lane.region;
		Shape shape = graph.shape;
		int before = region.blocks();
		try {
			this.model.allocator()
				.within(region,
						() -> OrtTensors.run(this.model.session(), this.model.onHost() ? -1 : this.model.pool().id(),
								waits, shape.inputs().toArray(String[]::new), shape.layout().words, graph.inputsAt,
								shape.outputs().toArray(String[]::new), graph.outputs.words, graph.outputsAt));
		}
		finally {
			if (region.blocks() != before && graph.lane.hold()) {
				this.seized.add(graph.lane);
			}
		}
		if (region.blocks() != before) {
			throw new IllegalStateException("An operator keeps memory from one run to the next.");
		}
	}

}
