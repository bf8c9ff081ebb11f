package io.cudapool.guest.onnx;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtSession.Result;
import io.cudapool.guest.OrtTable;
import io.cudapool.guest.OrtTensors;
import io.cudapool.guest.replay.Layout;
import io.cudapool.guest.replay.Run;

/**
 * A run's tensors as a replay takes them, whether the model was loaded or adopted.
 *
 * @param <T> the run's result
 */
interface Feed<T> {

	Run begin(ReplayedModel model);

	/** Throws if a tensor has been closed since. */
	void check();

	/** The {@code OrtValue*}s in an ordinary run's result. */
	long[] valuesIn(T result);

	/** Takes a replay's values over. */
	T resultOf(Layout layout, long[] values);

	/** That of a model that was loaded. */
	record OfRequest(Backend backend, RunRequest request) implements Feed<Result> {

		@Override
		public Run begin(ReplayedModel model) {
			long[] values = this.request.inputs.values().stream().mapToLong(this::handleOf).toArray();
			return model.begin(List.copyOf(this.request.inputs.keySet()), values, List.copyOf(this.request.requested),
					!this.request.pinned.isEmpty(), this.backend.handleOf(this.request.options));
		}

		@Override
		public void check() {
			this.request.check();
		}

		@Override
		public long[] valuesIn(Result result) {
			return this.request.requested.stream()
				.mapToLong((name) -> handleOf(result.get(name).orElseThrow()))
				.toArray();
		}

		private long handleOf(Object value) {
			return (value instanceof OnnxTensor tensor) ? this.backend.binding().handleOf(tensor) : 0;
		}

		@Override
		public Result resultOf(Layout layout, long[] values) {
			Binding binding = this.backend.binding();
			try {
				List<OnnxTensor> tensors = new ArrayList<>();
				layout.forEach((shape, type) -> tensors.add(binding.tensorOf(values[tensors.size()], type, shape)));
				return binding.resultOf(this.request.requested, tensors);
			}
			catch (RuntimeException | Error ex) {
				for (long value : values) {
					OrtTensors.release(value);
				}
				throw ex;
			}
		}

	}

	/** That of an adopted session, whose result is a status. */
	record OfOwner(OrtTable.Run run) implements Feed<Long> {

		@Override
		public Run begin(ReplayedModel model) {
			long arguments = this.run.arguments();
			return model.begin(List.of(OrtTable.namesOf(arguments, false)), OrtTable.valuesOf(arguments, false),
					List.of(OrtTable.namesOf(arguments, true)),
					Arrays.stream(OrtTable.valuesOf(arguments, true)).anyMatch((value) -> value != 0),
					this.run.options());
		}

		@Override
		public void check() {
			// Its owner's values cannot be asked.
		}

		@Override
		public long[] valuesIn(Long status) {
			return OrtTable.valuesOf(this.run.arguments(), true);
		}

		@Override
		public Long resultOf(Layout layout, long[] values) {
			OrtTable.setOutputs(this.run.arguments(), values);
			return 0L;
		}

	}

}
