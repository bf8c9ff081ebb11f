package io.cudapool.guest.replay;

import java.util.ArrayList;
import java.util.List;

/** One shape's run, on one lane. Its lane's lock guards all that the table's does not. */
final class Graph {

	final Shape shape;

	final Layout outputs;

	final ReplayLane lane;

	/** Its own copies of the libraries' private buffers. */
	final List<Region.Chunk> constants = new ArrayList<>(0);

	/** Where its blocks are in the lane's region. */
	long inputsAt;

	long outputsAt;

	/** The driver's executable graph, or 0. */
	long handle;

	/** About how long the GPU takes for it, or 0 at first. */
	long nanos;

	/** How long the ordinary run took that it was captured from. */
	long ordinaryNanos;

	/** By {@link Recurrence#now}. The table's lock guards it. */
	long lastUsed;

	/**
	 * In a shape's first graph, how many runs have found all its lanes busy since one was
	 * sent to capture another. The table's lock guards it.
	 */
	int waits;

	Graph(Shape shape, Layout outputs, ReplayLane lane) {
		this.shape = shape;
		this.outputs = outputs;
		this.lane = lane;
	}

	/**
	 * Begins a run in its lane's region, as {@link Region#begin} does, with its two
	 * blocks.
	 */
	void place(long expectedBytes, long onlyStream) {
		this.lane.region.begin(expectedBytes, onlyStream);
		this.inputsAt = this.lane.region.allocate(this.shape.layout().bytes(), 0);
		this.outputsAt = this.lane.region.allocate(this.outputs.bytes(), 0);
	}

	/** Where a run's inputs are put on the host. */
	long stagedInputs() {
		return this.lane.memory.staging();
	}

	/** Where its outputs are then found. */
	long stagedOutputs() {
		return stagedInputs() + this.shape.layout().bytes();
	}

	long stagedBytes() {
		return this.shape.layout().bytes() + this.outputs.bytes();
	}

}
