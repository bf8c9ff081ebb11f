package io.cudapool.guest.replay;

import java.util.Collection;

import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.guest.OrtTensors;
import org.jspecify.annotations.Nullable;

/**
 * Makes and launches graphs. The caller has the lane's lock, and has staged the inputs.
 * Whatever these methods throw means that the graph is of no use.
 */
abstract class Recorder {

	final Replays.Model model;

	/**
	 * Whether an operator has kept a block of a region. That lane then has a hold on it
	 * until the model closes, and nothing more is captured.
	 */
	volatile boolean hasLostBlock;

	Recorder(Replays.Model model) {
		this.model = model;
	}

	/**
	 * Records a graph, and leaves the outputs of a first launch staged. The caller has
	 * the session to itself, and has just made an ordinary run of that shape on this
	 * thread.
	 * @param stream ONNX Runtime's stream in that run, if it had exactly one
	 * @param expectedBytes about how much that run needed
	 */
	abstract void record(Graph graph, @Nullable DeviceStream stream, long expectedBytes);

	/** Returns once the outputs are staged. */
	abstract void launch(Graph graph);

	/** Lets go of what the driver has of some graphs. */
	abstract void destroy(Collection<Graph> graphs);

	/**
	 * Has ONNX Runtime run from a graph's input block into its output block, in its
	 * region.
	 * @param waits false to return once the work is queued
	 */
	final void runInRegion(Graph graph, boolean waits) {
		Region region = graph.lane.region;
		Shape shape = graph.shape;
		int before = region.blocks();
		try {
			this.model.allocator()
				.within(region,
						() -> OrtTensors.run(this.model.session(), this.model.onHost() ? -1 : this.model.device().id(),
								waits, shape.inputs().toArray(String[]::new), shape.layout().words, graph.inputsAt,
								shape.outputs().toArray(String[]::new), graph.outputs.words, graph.outputsAt));
		}
		catch (IllegalStateException ex) {
			throw (region.shortage != null) ? region.shortage : ex;
		}
		finally {
			if (region.blocks() != before && graph.lane.hold()) {
				this.hasLostBlock = true;
			}
		}
		if (region.blocks() != before) {
			throw new IllegalStateException("An operator keeps memory from one run to the next.");
		}
	}

}
