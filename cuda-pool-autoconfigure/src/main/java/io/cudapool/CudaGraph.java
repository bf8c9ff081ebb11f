package io.cudapool;

import io.cudapool.engine.memory.Graph;

/**
 * Work that {@link CudaStream#capture} recorded, ready to run any number of times. The
 * memory that it uses stays its own until it is closed, even where the buffers were
 * closed before.
 */
public final class CudaGraph implements AutoCloseable {

	private final CudaStream stream;

	private final Graph graph;

	CudaGraph(CudaStream stream, Graph graph) {
		this.stream = stream;
		this.graph = graph;
	}

	/** Queues the graph on the stream that captured it. */
	public void launch() {
		this.graph.launch();
	}

	/** Destroys the graph. Launches that are queued still run. */
	@Override
	public void close() {
		this.graph.close();
	}

	@Override
	public String toString() {
		return "CudaGraph[" + this.stream + "]";
	}

}
