package io.cudapool.guest.onnx;

import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxTensorLike;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.cudapool.DeviceBuffer;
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

	private final Set<String> outputsOnDevice;

	private final List<OnnxTensorLike> made = new ArrayList<>();

	private final List<PassThrough> passing = new ArrayList<>(0);

	private Map<String, ?> pinned = Map.of();

	/** The host's copy of each tensor that the CPU reads or writes. */
	private final List<HostCopy> copies = new ArrayList<>();

	private @Nullable StreamWork work;

	Arguments(Home home, Set<String> outputsOnDevice) {
		this.home = home;
		this.outputsOnDevice = outputsOnDevice;
	}

	/** Returns once the work that is queued on the tensors' buffers has ended. */
	void add(Map<String, ?> given, Set<String> requested, Map<String, ?> pinned) throws OrtException {
		this.pinned = pinned;
		for (Map.Entry<String, ?> input : given.entrySet()) {
			OnnxTensorLike tensor = convert(input, OnnxTensorLike.class, false);
			if (requested.contains(input.getKey()) || pinned.containsKey(input.getKey())) {
				PassThrough passing = PassThrough.of(this.home.backend().environment(), input.getKey(),
						input.getValue());
				this.passing.add(passing);
				tensor = passing.fed();
				if (tensor != input.getValue()) {
					this.made.add(tensor);
				}
			}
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
			if (written) {
				tensor.buffer.span().requireWritable();
			}
			OnnxTensor wrapped = wrap(tensor, written,
					this.home.backend().simulated() || (written && !this.outputsOnDevice.contains(entry.getKey())));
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

	private OnnxTensor wrap(DeviceTensor tensor, boolean written, boolean onHost) throws OrtException {
		if (this.work == null) {
			this.work = new StreamWork(this.home.stream().state());
		}
		Span span = tensor.buffer.span();
		long address = written ? this.work.write(span) : this.work.read(span);
		Backend backend = this.home.backend();
		if (onHost) {
			ByteBuffer bytes = ByteBuffer.allocateDirect(Math.toIntExact(span.size())).order(ByteOrder.nativeOrder());
			this.copies.add(new HostCopy(tensor.buffer, bytes, written));
			if (!written) {
				tensor.buffer.copyTo(bytes.duplicate());
			}
			return OnnxTensor.createTensor(backend.environment(), bytes, tensor.shape, tensor.type);
		}
		return Objects.requireNonNull(backend.tensors())
			.create(backend.memory(), backend.deviceOf(this.home.pool()), address, tensor);
	}

	/** Fills the outputs that ONNX Runtime has not. */
	void deliver(OrtSession.Result result) {
		for (HostCopy copy : this.copies) {
			if (copy.written) {
				copy.buffer.copyFrom(copy.bytes.duplicate());
			}
		}
		for (PassThrough input : this.passing) {
			Object output = this.pinned.get(input.name());
			if (output != null) {
				input.fill(output);
			}
			else {
				result.get(input.name()).ifPresent(input::outlive);
			}
		}
	}

	@Override
	public void close() {
		try {
			this.made.forEach(OnnxTensorLike::close);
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
