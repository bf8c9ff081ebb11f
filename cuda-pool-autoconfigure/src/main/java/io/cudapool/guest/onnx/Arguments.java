package io.cudapool.guest.onnx;

import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxTensorLike;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtException;
import io.cudapool.DeviceBuffer;
import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import org.jspecify.annotations.Nullable;

/**
 * One run's inputs and given outputs, as ONNX Runtime takes them. Until it is closed, the
 * memory of their {@link DeviceTensor}s is not reused, even if a buffer is closed.
 */
final class Arguments implements AutoCloseable {

	final Map<String, OnnxTensorLike> inputs = new LinkedHashMap<>();

	final Map<String, OnnxValue> outputs = new LinkedHashMap<>();

	/** How many elements the inputs have. */
	long size;

	private final Home home;

	private final List<OnnxTensor> made = new ArrayList<>();

	/** Beside the simulator, the host's copy of each tensor. */
	private final List<HostCopy> copies = new ArrayList<>();

	private @Nullable StreamWork work;

	Arguments(Home home) {
		this.home = home;
	}

	/** Returns once the work that is queued on the tensors' buffers has ended. */
	void add(Map<String, ?> given, Map<String, ?> pinned) throws OrtException {
		for (Map.Entry<String, ?> input : given.entrySet()) {
			OnnxTensorLike tensor = convert(input, OnnxTensorLike.class, false);
			this.size += tensor.getInfo().getNumElements();
			this.inputs.put(input.getKey(), tensor);
		}
		for (Map.Entry<String, ?> output : pinned.entrySet()) {
			this.outputs.put(output.getKey(), convert(output, OnnxValue.class, true));
		}
		if (this.work != null) {
			// For an operator that runs on the CPU, ONNX Runtime copies on the default
			// stream, which does not wait for the model's.
			this.work.stream.timeline.settle();
		}
	}

	private <T extends OnnxValue> T convert(Map.Entry<String, ?> entry, Class<T> type, boolean written)
			throws OrtException {
		Object value = entry.getValue();
		if (value instanceof DeviceTensor tensor) {
			if (tensor.buffer.pool() != this.home.pool()) {
				throw invalid(entry,
						"is not in the model's pool, of device " + this.home.pool().id() + ". Use model.pool()");
			}
			if (written && tensor.buffer.isReadOnly()) {
				throw invalid(entry, "is an output, but its buffer is read-only");
			}
			OnnxTensor wrapped = wrap(tensor, written);
			this.made.add(wrapped);
			return type.cast(wrapped);
		}
		if (!type.isInstance(value)) {
			throw invalid(entry, "is " + ((value != null) ? "a " + value.getClass().getTypeName() : "null")
					+ ". Pass an OnnxTensor or a DeviceTensor");
		}
		// ONNX Runtime would read the freed memory.
		if (type.cast(value).isClosed()) {
			throw invalid(entry, "is closed");
		}
		return type.cast(value);
	}

	private static IllegalArgumentException invalid(Map.Entry<String, ?> entry, String problem) {
		return new IllegalArgumentException("The tensor " + Text.quote(entry.getKey()) + " " + problem + ".");
	}

	private OnnxTensor wrap(DeviceTensor tensor, boolean written) throws OrtException {
		if (this.work == null) {
			this.work = new StreamWork(this.home.stream().state());
		}
		Span span = tensor.buffer.span();
		long address = written ? this.work.useAlone(span) : this.work.use(span.with(Span.READ_ONLY));
		Backend backend = this.home.backend();
		TensorFactory factory = backend.tensors();
		if (backend.simulated()) {
			ByteBuffer bytes = ByteBuffer.allocateDirect(Math.toIntExact(span.size())).order(ByteOrder.nativeOrder());
			this.copies.add(new HostCopy(tensor.buffer, bytes, written));
			if (!written) {
				tensor.buffer.copyTo(bytes.duplicate());
			}
			if (factory == null) {
				return OnnxTensor.createTensor(backend.environment(), bytes, tensor.shape, tensor.type);
			}
			address = HostMemory.addressOf(bytes);
		}
		return Objects.requireNonNull(factory)
			.create(backend.memory(), backend.deviceOf(this.home.pool()), address, tensor);
	}

	/** Beside the simulator, copies the outputs to their buffers. */
	void deliver() {
		for (HostCopy copy : this.copies) {
			if (copy.written) {
				copy.buffer.copyFrom(copy.bytes.duplicate());
			}
		}
	}

	@Override
	public void close() {
		try {
			this.made.forEach(OnnxTensor::close);
		}
		finally {
			Reference.reachabilityFence(this.copies);
			if (this.work != null) {
				this.work.close();
			}
		}
	}

	private record HostCopy(DeviceBuffer buffer, ByteBuffer bytes, boolean written) {

	}

}
