package io.cudapool.guest.onnx;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxTensorLike;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.guest.OrtBridge;
import org.jspecify.annotations.Nullable;

/**
 * One attempt's inputs and pinned outputs, as ONNX Runtime takes them. Until it is
 * closed, the memory of their {@link DeviceTensor}s is not reused, even if a buffer is
 * closed.
 */
final class Arguments implements AutoCloseable {

	private final ModelContext model;

	private final Set<String> outputsOnDevice;

	private final List<OnnxTensorLike> made = new ArrayList<>(0);

	private final List<PassThrough> passing = new ArrayList<>(0);

	/** The host's copy of each tensor that the CPU reads or writes. */
	private final List<HostCopy> copies = new ArrayList<>(0);

	private @Nullable StreamWork work;

	/** The place of the stream that it has borrowed for that work, or -1. */
	private int place = -1;

	Arguments(ModelContext model, Set<String> outputsOnDevice) {
		this.model = model;
		this.outputsOnDevice = outputsOnDevice;
	}

	/** Runs a session, once the work that is queued on the tensors' buffers has ended. */
	OrtSession.Result run(OrtSession session, RunRequest request) throws OrtException {
		return run(session, request, null);
	}

	/**
	 * @param leftOnDevice for each requested output, whether it stays on the device,
	 * where reading it would crash the JVM; or null to have them all on the host
	 */
	OrtSession.Result run(OrtSession session, RunRequest request, boolean @Nullable [] leftOnDevice)
			throws OrtException {
		request.check();
		boolean simulated = this.model.backend.simulated();
		Map<String, OnnxTensorLike> inputs = new LinkedHashMap<>();
		for (Map.Entry<String, ?> input : request.inputs.entrySet()) {
			String name = input.getKey();
			inputs.put(name,
					(request.requested.contains(name) || request.pinned.containsKey(name))
							? passThrough(name, input.getValue()) : (input.getValue() instanceof DeviceTensor tensor)
									? wrap(tensor, false, simulated) : (OnnxTensorLike) input.getValue());
		}
		Map<String, OnnxValue> outputs = new LinkedHashMap<>();
		for (Map.Entry<String, ?> output : request.pinned.entrySet()) {
			outputs.put(output.getKey(),
					(output.getValue() instanceof DeviceTensor tensor)
							? wrap(tensor, true, !this.outputsOnDevice.contains(output.getKey()))
							: (OnnxValue) output.getValue());
		}
		if (this.work != null) {
			// ONNX Runtime uses them on streams that do not wait for this one.
			this.work.stream.timeline.settle();
		}
		OrtBridge bridge = (leftOnDevice != null) ? this.model.backend.bridge() : null;
		OrtSession.Result result;
		try {
			if (bridge != null) {
				bridge.bindOutputs(this.model.backend.deviceOf(this.model.pool), leftOnDevice);
			}
			result = session.run(inputs, request.requested, outputs, request.options);
		}
		finally {
			if (bridge != null) {
				bridge.bindOutputs(0, null);
			}
		}
		try {
			deliver(result, request.pinned);
			return result;
		}
		catch (RuntimeException | Error ex) {
			result.close();
			throw ex;
		}
	}

	private OnnxTensorLike passThrough(String name, Object input) {
		PassThrough copy = PassThrough.of(this.model.backend, name, input);
		if (copy.fed() != input) {
			this.made.add(copy.fed());
		}
		this.passing.add(copy);
		return copy.fed();
	}

	private OnnxTensor wrap(DeviceTensor tensor, boolean written, boolean onHost) {
		if (this.work == null) {
			this.place = this.model.device.lend();
			this.work = new StreamWork(this.model.device.streamAt(this.place));
		}
		Span span = Internals.span(tensor.buffer);
		long address = written ? this.work.write(span) : this.work.read(span);
		Backend backend = this.model.backend;
		OnnxTensor wrapped;
		if (onHost) {
			ByteBuffer bytes = PassThrough.direct(span.size());
			this.copies.add(new HostCopy(tensor.buffer, bytes, written));
			if (!written) {
				tensor.buffer.copyTo(bytes.duplicate());
			}
			wrapped = backend.tensorOver(bytes, tensor.elementType, tensor.shape);
		}
		else {
			wrapped = backend.tensorAt(this.model.pool.id(), address, tensor);
		}
		this.made.add(wrapped);
		return wrapped;
	}

	/** Fills the outputs that ONNX Runtime has not. */
	private void deliver(OrtSession.Result result, Map<String, ?> pinned) {
		for (HostCopy copy : this.copies) {
			if (copy.written) {
				copy.buffer.copyFrom(copy.bytes.duplicate());
			}
		}
		for (PassThrough input : this.passing) {
			Object output = pinned.get(input.name());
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
		try (StreamWork ended = this.work) {
			this.made.forEach(OnnxTensorLike::close);
		}
		finally {
			if (this.place >= 0) {
				this.model.device.giveBack(this.place);
			}
		}
	}

	private record HostCopy(DeviceBuffer buffer, ByteBuffer bytes, boolean written) {
	}

}
