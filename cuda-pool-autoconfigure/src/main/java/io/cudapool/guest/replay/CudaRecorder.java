package io.cudapool.guest.replay;

import java.nio.LongBuffer;
import java.util.Collection;
import java.util.function.ObjLongConsumer;

import io.cudapool.driver.CaptureGate;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.guest.CudaGraphs;
import org.jspecify.annotations.Nullable;

/**
 * Captures ONNX Runtime's stream while it runs on a lane's region.
 * <p>
 * A graph also bakes in buffers that ONNX Runtime and its libraries took from the driver
 * themselves, such as the ones that Gemm adds its bias with. A later run may free those,
 * or use them at the same time. So the graph gets a copy of each, and is pointed at that.
 */
final class CudaRecorder extends Recorder {

	/** Not a number as a float of any width, and -1 as an index. */
	private static final byte POISON = -1;

	/** Each graph has its own copy, so a larger one is not worth it. */
	private static final long LARGEST_COPY = 4 << 20;

	private final Nap nap = new Nap();

	CudaRecorder(Replays.Model model) {
		super(model);
	}

	@Override
	void record(Graph graph, @Nullable DeviceStream stream, long expectedBytes) {
		if (stream == null) {
			throw new IllegalStateException("It does not run on one stream of the GPU.");
		}
		Region region = graph.lane.region;
		graph.place(expectedBytes, stream.handle);
		// The region cannot grow during the capture, so a rehearsal sizes it.
		runOnStagedInputs(graph);
		region.fix();
		long captured = capture(graph, stream);
		try {
			copyPrivateBuffers(graph, captured);
			graph.handle = CudaGraphs.instantiate(captured);
		}
		finally {
			CudaGraphs.destroy(captured);
		}
		// Whatever ran outside the capture has left its results here, and would again be
		// missed.
		queue(graph, (driver, own) -> region.chunks()
			.forEach((chunk) -> driver.fill(chunk.address(), POISON, chunk.bytes(), own)));
		launch(graph);
	}

	private void runOnStagedInputs(Graph graph) {
		upload(graph);
		runInRegion(graph, true);
	}

	private long capture(Graph graph, DeviceStream stream) {
		// Any value that the CPU reads during the capture then differs from the first
		// launch's.
		invertStagedInputs(graph);
		try {
			upload(graph);
		}
		finally {
			invertStagedInputs(graph);
		}
		stream.timeline.freeze();
		try {
			return captureBehindGate(graph, stream.handle);
		}
		catch (IllegalStateException ex) {
			// The CUDA runtime keeps an error for the thread's next call, which must not
			// be a request's.
			try {
				runOnStagedInputs(graph);
			}
			catch (IllegalStateException leftOver) {
				ex.addSuppressed(leftOver);
			}
			throw new IllegalStateException(
					"The CPU waits for the GPU within it, or another library waited for the whole device.", ex);
		}
		finally {
			stream.timeline.thaw();
		}
	}

	private long captureBehindGate(Graph graph, long stream) {
		if (!CaptureGate.tryClose()) {
			throw new Postponed("A session is being created or closed, or another run captured.");
		}
		try {
			CudaGraphs.begin(stream);
			try {
				runInRegion(graph, false);
			}
			catch (RuntimeException | Error ex) {
				try {
					CudaGraphs.destroy(CudaGraphs.end(stream));
				}
				catch (IllegalStateException ruined) {
					ex.addSuppressed(ruined);
				}
				throw ex;
			}
			return CudaGraphs.end(stream);
		}
		finally {
			CaptureGate.open();
		}
	}

	private static void invertStagedInputs(Graph graph) {
		LongBuffer words = HostMemory.view(graph.stagedInputs(), (int) graph.shape.layout().bytes()).asLongBuffer();
		for (int i = 0; i < words.limit(); i++) {
			words.put(i, ~words.get(i));
		}
	}

	private void copyPrivateBuffers(Graph graph, long captured) {
		long[] found = CudaGraphs.allocationsIn(captured);

		for (int i = 0; i < found.length; i += 3) {
			long start = found[i];
			long bytes = found[i + 1];
			if (graph.lane.memory.hasAnyIn(start, bytes) || this.model.allocator().hasAnyIn(start, bytes)) {
				// A segment of the pool's.
				continue;
			}
			if (found[i + 2] != 0 || bytes > LARGEST_COPY) {
				throw new IllegalStateException(
						"It uses " + Text.bytes(bytes) + " outside the pool, which a later run may change.");
			}
			Region.Chunk copy = graph.lane.memory.take(bytes);
			graph.constants.add(copy);
			queue(graph, (driver, own) -> driver.copy(copy.address(), start, bytes, own));

			CudaGraphs.move(captured, start, copy.address());
		}
	}

	private void upload(Graph graph) {
		queue(graph,
				(driver, own) -> driver.copy(graph.inputsAt, graph.stagedInputs(), graph.shape.layout().bytes(), own));
		graph.lane.memory.stream().timeline.synchronize();
	}

	@Override
	void launch(Graph graph) {
		try {
			queue(graph, (driver, own) -> {
				driver.copy(graph.inputsAt, graph.stagedInputs(), graph.shape.layout().bytes(), own);
				driver.launchGraph(graph.handle, own);
				driver.copy(graph.stagedOutputs(), graph.outputsAt, graph.outputs.bytes(), own);
			});
		}
		finally {
			graph.nanos = this.nap.await(graph.lane.memory.stream().timeline, graph.nanos);
		}
	}

	private void queue(Graph graph, ObjLongConsumer<DriverCalls> work) {
		long stream = graph.lane.memory.stream().handle;
		this.model.device().lifecycle.context.queue((driver) -> work.accept(driver, stream));
	}

	@Override
	void destroy(Collection<Graph> graphs) {
		DeviceContext context = this.model.device().lifecycle.context;
		if (context.hasFailed()) {
			return;
		}
		context.run((driver) -> {
			graphs.stream().filter((graph) -> graph.handle != 0).forEach((graph) -> driver.destroyGraph(graph.handle));
			// cuBLAS allocates within a graph, which takes some of the card for each
			// stream.
			CudaGraphs.trim(this.model.device().id());
		});
	}

}
