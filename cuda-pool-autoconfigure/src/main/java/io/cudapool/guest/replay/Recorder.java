package io.cudapool.guest.replay;

import java.util.Collection;

import io.cudapool.engine.stream.DeviceStream;
import org.jspecify.annotations.Nullable;

/**
 * Makes and launches graphs. The caller has the lane's lock, and has staged the inputs.
 * Whatever these methods throw means that the graph is of no use.
 */
interface Recorder {

	/**
	 * Records a graph, and leaves the outputs of a first launch staged. The caller has
	 * the session to itself, and has just made an ordinary run of that shape on this
	 * thread.
	 * @param stream ONNX Runtime's stream in that run, if it had exactly one
	 * @param expectedBytes about how much that run needed
	 */
	void record(Graph graph, @Nullable DeviceStream stream, long expectedBytes);

	/** Returns once the outputs are staged. */
	void launch(Graph graph);

	/** Lets go of what the driver has of some graphs. */
	void destroy(Collection<Graph> graphs);

}
