package io.cudapool.guest.onnx;

import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Set;

import ai.onnxruntime.NodeInfo;
import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.TensorInfo;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.guest.OrtBridge;
import org.jspecify.annotations.Nullable;

/**
 * A session's runs whose outputs become {@link DeviceTensor}s. ONNX Runtime leaves each
 * output where it computes it, and before the attempt ends it is copied to a buffer of
 * its own. So no tensor shares memory with an input, a weight or another output, and none
 * needs the session in order to close.
 * <p>
 * The copies are on the default stream, where ONNX Runtime may itself have left a copy of
 * a constant queued.
 */
final class DeviceRuns {

	private final ModelContext model;

	private final ModelCopy copy;

	private volatile boolean outputsChecked;

	DeviceRuns(ModelCopy copy) {
		this.model = copy.model;
		this.copy = copy;
	}

	/** The caller keeps the session open. */
	Map<String, DeviceTensor> run(Map<String, ?> inputs, @Nullable Observed observed, Route route) throws OrtException {
		checkOutputs();
		Set<String> computed = new LinkedHashSet<>(this.copy.session.getOutputNames());
		if (!inputs.keySet().containsAll(computed)) {
			// An input is copied from where it is. But a run must have some output.
			computed.removeAll(inputs.keySet());
		}
		RunRequest request = new RunRequest(this.model, inputs, computed, Map.of(), null);
		return new Call<>(this.model, request.terms(route, observed), null, () -> attempt(request)).run(Runnable::run);
	}

	/** Before any run, since the binding would read a sequence that is on the device. */
	private void checkOutputs() throws OrtException {
		if (this.outputsChecked) {
			return;
		}
		for (NodeInfo output : this.copy.session.getOutputInfo().values()) {
			if (!(output.getInfo() instanceof TensorInfo info) || info.type == OnnxJavaType.STRING
					|| info.type == OnnxJavaType.UNKNOWN) {
				throw cannotStay(output.getName(), output.getInfo());
			}
		}
		this.outputsChecked = true;
	}

	private IllegalArgumentException cannotStay(String name, Object what) {
		return new IllegalArgumentException(
				"The output " + Text.quote(name) + " of the model " + Text.quote(this.model.name) + " is a " + what
						+ ", and only dense tensors of numbers or booleans can stay on a device. Use run.");
	}

	private Map<String, DeviceTensor> attempt(RunRequest request) throws OrtException {
		Map<String, DeviceTensor> outputs = new LinkedHashMap<>();
		try (Arguments arguments = new Arguments(this.copy);
				OrtSession.Result result = runLeavingOutputs(arguments, request)) {
			try {
				for (String name : this.copy.session.getOutputNames()) {
					Object input = request.inputs.get(name);
					copy(name, (input != null) ? input : result.get(name).orElseThrow(), outputs);
				}
			}
			finally {
				// Closing the result frees what the copies read.
				stream().timeline.settle();
			}
		}
		catch (OrtException | RuntimeException | Error ex) {
			outputs.values().forEach((tensor) -> Log.quietly("Closing a failed run's output", tensor::close));
			throw ex;
		}
		return Collections.unmodifiableMap(outputs);
	}

	/** Reading a value that this leaves on the device would crash the JVM. */
	private OrtSession.Result runLeavingOutputs(Arguments arguments, RunRequest request) throws OrtException {
		if (!this.model.backend.hasBridge()) {
			return arguments.run(request);
		}
		boolean[] onDevice = new boolean[request.requested.size()];
		int index = 0;
		for (String name : request.requested) {
			onDevice[index++] = this.copy.outputsOnDevice.contains(name) && !request.inputs.containsKey(name);
		}
		try {
			OrtBridge.setBinding(this.model.backend.deviceOf(this.model.pool), onDevice);
			return arguments.run(request);
		}
		finally {
			OrtBridge.setBinding(0, null);
		}
	}

	private void copy(String name, Object source, Map<String, DeviceTensor> outputs) {
		if (source instanceof DeviceTensor tensor) {
			add(name, tensor.elementType, tensor.shape, tensor.buffer.sizeBytes(), outputs).copyFrom(tensor.buffer);
			return;
		}
		if (!(source instanceof OnnxTensor tensor)) {
			throw cannotStay(name, source);
		}
		TensorInfo info = tensor.getInfo();
		long bytes = info.getNumElements() * info.type.size;
		DeviceBuffer buffer = add(name, Binding.elementTypeOf(tensor), info.getShape(), bytes, outputs);
		if (bytes == 0) {
			return;
		}
		Binding binding = this.model.backend.binding();
		long from = this.model.backend.simulated() ? 0 : OrtBridge.findDeviceAddress(binding.handleOf(tensor));
		if (from == 0) {
			buffer.copyFrom(binding.memoryOf(tensor));
			return;
		}
		try (StreamWork work = new StreamWork(stream())) {
			long to = work.declareTarget(Internals.span(buffer));
			work.queue((driver) -> driver.copy(to, from, bytes, work.handle()));
		}
	}

	/** Adds an output, and returns its buffer for filling. */
	private DeviceBuffer add(String name, int elementType, long[] shape, long bytes,
			Map<String, DeviceTensor> outputs) {
		SessionAllocator allocator = this.model.allocator;
		Span span = (allocator != null) ? allocator.attempt().takeForCaller(stream(), bytes) : this.model.device
			.allocate(stream(), bytes, new RunCredit(this.model.credit().payer()), Ticket::withoutQueueing);
		try {
			DeviceBuffer buffer = Internals.buffer(this.model.pool.defaultStream(), span);
			this.model.device.handOut(span, buffer);
			buffer.label(this.model.name + ": " + name);
			outputs.put(name, new DeviceTensor(buffer, elementType, shape));
			return buffer;
		}
		catch (RuntimeException | Error ex) {
			span.close();
			throw ex;
		}
	}

	private DeviceStream stream() {
		return Internals.stream(this.model.pool.defaultStream());
	}

}
