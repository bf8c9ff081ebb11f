package io.cudapool.guest.onnx;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.TensorInfo;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.RetainedSpan;

/**
 * The inputs of a run that starts after its caller may have closed them: a copy of each
 * tensor on the host, and the retained memory of each on the device.
 */
final class KeptInputs implements AutoCloseable {

	private final Backend backend;

	private final Map<String, Object> tensors = new LinkedHashMap<>();

	private final List<RetainedSpan> retained = new ArrayList<>(0);

	/** What closing does, the latest first. */
	private final Deque<Runnable> releases = new ArrayDeque<>();

	KeptInputs(Backend backend) {
		this.backend = backend;
	}

	/** Keeps inputs that a {@link RunRequest} has checked. It never blocks. */
	Map<String, ?> keep(Map<String, ?> inputs) throws OrtException {
		if (!this.tensors.isEmpty()) {
			// The run has gone on to another copy of the model.
			return this.tensors;
		}
		for (Map.Entry<String, ?> input : inputs.entrySet()) {
			if (input.getValue() instanceof DeviceTensor tensor) {
				this.tensors.put(input.getKey(), retain(tensor));
			}
			else if (input.getValue() instanceof OnnxTensor tensor) {
				OnnxTensor copy = (tensor.getInfo().type == OnnxJavaType.STRING) ? copyStrings(tensor)
						: this.backend.copyOf(tensor);
				this.releases.push(copy::close);
				this.tensors.put(input.getKey(), copy);
			}
			else {
				throw new IllegalArgumentException("The tensor " + Text.quote(input.getKey())
						+ " is sparse, and runAsync cannot copy it. Use run.");
			}
		}
		return this.tensors;
	}

	private DeviceTensor retain(DeviceTensor tensor) {
		RetainedSpan memory = new RetainedSpan(Internals.span(tensor.buffer));
		this.releases.push(memory::release);
		this.retained.add(memory);
		CudaStream home = tensor.buffer.pool().defaultStream();
		DeviceBuffer alias = Internals.buffer(home, memory.alias(Internals.stream(home)));
		this.releases.push(alias::close);
		return new DeviceTensor(alias, tensor.elementType, tensor.shape);
	}

	private OnnxTensor copyStrings(OnnxTensor tensor) throws OrtException {
		OrtEnvironment environment = this.backend.environment();
		TensorInfo info = tensor.getInfo();
		if (info.isScalar()) {
			return OnnxTensor.createTensor(environment, tensor.getValue());
		}
		Stream<Object> strings = (info.getNumElements() > 0) ? flatten(tensor.getValue()) : Stream.empty();
		return OnnxTensor.createTensor(environment, strings.toArray(String[]::new), info.getShape());
	}

	private static Stream<Object> flatten(Object value) {
		return (value instanceof Object[] array) ? Arrays.stream(array).flatMap(KeptInputs::flatten) : Stream.of(value);
	}

	Map<String, ?> tensors() {
		return this.tensors;
	}

	/** Waits for the work that was queued on the buffers when they were kept. */
	void awaitEarlierWork() {
		this.retained.forEach(RetainedSpan::awaitEarlierWork);
	}

	@Override
	public void close() {
		while (!this.releases.isEmpty()) {
			Log.quietly("Letting go of a run's input", this.releases.pop());
		}
	}

}
