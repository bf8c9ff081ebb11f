package io.cudapool.guest.replay;

import java.util.Collection;

import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.stream.DeviceStream;
import org.jspecify.annotations.Nullable;

/**
 * Beside the simulator there is nothing to capture, so a launch has ONNX Runtime run on
 * the CPU, in the lane's region. Answers, memory and waiting are then as on a GPU.
 */
final class SimulatedRecorder extends Recorder {

	SimulatedRecorder(Replays.Model model) {
		super(model);
	}

	@Override
	void record(Graph graph, @Nullable DeviceStream stream, long expectedBytes) {
		graph.place(expectedBytes, 0);
		run(graph);
	}

	@Override
	void launch(Graph graph) {
		graph.place(0, 0);
		graph.lane.region.fix();
		run(graph);
	}

	private void run(Graph graph) {
		copy(graph.inputsAt, graph.stagedInputs(), graph.shape.layout());
		// An output that the run leaves alone must not pass for right.
		HostMemory.fill(graph.outputsAt, graph.outputs.bytes(), (byte) -1);
		runInRegion(graph, true);
		copy(graph.stagedOutputs(), graph.outputsAt, graph.outputs);
	}

	private static void copy(long target, long source, Layout layout) {
		HostMemory.view(target, (int) layout.bytes()).put(HostMemory.view(source, (int) layout.bytes()));
	}

	@Override
	void destroy(Collection<Graph> graphs) {
		// The driver has nothing of them.
	}

}
