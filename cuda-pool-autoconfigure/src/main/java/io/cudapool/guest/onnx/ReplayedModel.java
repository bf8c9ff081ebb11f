package io.cudapool.guest.onnx;

import java.util.List;
import java.util.Objects;
import java.util.Set;

import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.cudapool.PinnedPool;
import io.cudapool.engine.base.Text;
import io.cudapool.guest.OrtTable;
import io.cudapool.guest.replay.Replays;
import io.cudapool.guest.replay.Run;
import org.jspecify.annotations.Nullable;

/** A session whose runs may be replayed, and the tests that each run must pass first. */
final class ReplayedModel {

	final Replays replays;

	/**
	 * For the runs that have no thread of their own. ONNX Runtime never runs on these.
	 */
	final LaneThreads threads = new LaneThreads(false);

	/** Those that the GPU reads, and for the next, writes. */
	private final Set<String> inputs;

	private final Set<String> outputs;

	ReplayedModel(ModelCopy copy, Operators operators, PinnedPool pinned) {
		ModelContext model = copy.model;
		OrtSession session = copy.session;
		Backend backend = model.backend;
		this.inputs = backend.simulated() ? Set.copyOf(session.getInputNames()) : backend.inputsOnDevice(session);
		this.outputs = backend.simulated() ? Set.copyOf(session.getOutputNames()) : copy.outputsOnDevice;
		this.replays = new Replays(new Replays.Model(model.name, backend.binding().handleOf(session), model.device,
				pinned, backend.simulated(), operators.convolves(), model.lanes, model.concurrency, model.timeoutNanos,
				model::credit, Objects.requireNonNull(model.allocator)));
	}

	/** Why none of a session's runs can be replayed, if there is a reason. */
	static @Nullable String obstacle(ModelContext model, OrtSession session, GuardedOptions options,
			Operators operators) throws OrtException {
		if (model.allocator == null) {
			return "This host cannot load the pool's native library.";
		}
		if (options.hasCustomOperators) {
			return "It has custom operators.";
		}
		return (session.getProfilingStartTimeInNs() != 0) ? "It is being profiled." : operators.obstacle();
	}

	/**
	 * Begins a run.
	 * @param values 0 for an input that is no {@code OnnxTensor}
	 * @param options the handle of the run's options, or 0
	 */
	Run begin(List<String> fed, long[] values, List<String> requested, boolean pinned, long options) {
		if (pinned) {
			return this.replays.ordinary("A run has pinned outputs.");
		}
		if (options != 0 && !OrtTable.changeNothing(options)) {
			return this.replays
				.ordinary("A run's options have an adapter, a configuration entry or the terminate flag.");
		}
		for (String name : fed) {
			if (!this.inputs.contains(name)) {
				return this.replays.ordinary("The input " + Text.quote(name) + " is not read by the GPU.");
			}
		}
		for (String name : requested) {
			if (!this.outputs.contains(name) || fed.contains(name)) {
				return this.replays.ordinary("The output " + Text.quote(name) + " is not computed by the GPU.");
			}
		}
		return this.replays.begin(fed, values, requested);
	}

	void close() {
		this.threads.close();
		this.replays.close();
	}

}
