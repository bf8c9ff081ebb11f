package io.cudapool.guest.onnx;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.WeakHashMap;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxTensorLike;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.Result;
import ai.onnxruntime.TensorInfo;
import io.cudapool.Internals;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.guest.OrtBridge;
import org.jspecify.annotations.Nullable;

/**
 * One attempt's inputs and pinned outputs, as ONNX Runtime takes them. Until it is
 * closed, the memory of their {@link DeviceTensor}s is not reused, even if a buffer is
 * closed.
 * <p>
 * An input <i>passes through</i> if the model also lists it as an output. ONNX Runtime
 * answers with the input's own memory, and leaves a pinned output as it was. So it is fed
 * a private copy on the host, which lives as long as the answer, and the pinned output is
 * filled here.
 */
final class Arguments implements AutoCloseable {

	/** What each answer that passed through points into. */
	private static final Map<OnnxValue, Object> sources = Collections.synchronizedMap(new WeakHashMap<>());

	private final ModelCopy copy;

	private final ModelContext model;

	private final List<OnnxTensor> made = new ArrayList<>(0);

	/** The copies that fill pinned outputs once the run has ended, in their order. */
	private final List<Runnable> deliveries = new ArrayList<>(0);

	private @Nullable StreamWork work;

	/** The place of the stream that it has borrowed for that work, or -1. */
	private int place = -1;

	Arguments(ModelCopy copy) {
		this.copy = copy;
		this.model = copy.model;
	}

	/**
	 * Runs the session, once the work that is queued on the tensors' buffers has ended.
	 */
	Result run(RunRequest request) throws OrtException {
		request.check();
		Map<String, OnnxTensorLike> inputs = new LinkedHashMap<>();
		request.inputs.forEach((name, value) -> inputs.put(name,
				input(value, request.requested.contains(name) || request.pinned.containsKey(name))));
		Map<String, OnnxValue> pinned = new LinkedHashMap<>();
		request.pinned.forEach((name, value) -> pinned.put(name,
				(value instanceof DeviceTensor tensor)
						? wrap(tensor, true, inputs.containsKey(name) || !this.copy.outputsOnDevice.contains(name))
						: (OnnxValue) value));
		pinned.forEach((name, output) -> {
			OnnxTensorLike input = inputs.get(name);
			if (input != null) {
				// First, since a buffer's upload reads what this writes.
				this.deliveries.add(0, filling(name, input, output));
			}
		});
		if (this.work != null) {
			// ONNX Runtime uses them on streams that do not wait for this one.
			this.work.stream.timeline.settle();
		}
		Result result = this.copy.session.run(inputs, request.requested, pinned, request.options);
		try {
			inputs.forEach((name, input) -> {
				if (request.requested.contains(name)) {
					result.get(name).ifPresent((answer) -> sources.put(answer, input));
				}
			});
			this.deliveries.forEach(Runnable::run);
			return result;
		}
		catch (RuntimeException | Error ex) {
			result.close();
			throw ex;
		}
	}

	private OnnxTensorLike input(Object value, boolean passesThrough) {
		if (value instanceof DeviceTensor tensor) {
			return wrap(tensor, false, passesThrough || this.model.backend.simulated());
		}
		// Strings are always in memory that ONNX Runtime owns, and shares with the
		// answer.
		if (passesThrough && value instanceof OnnxTensor tensor && tensor.getInfo().type != OnnxJavaType.STRING) {
			return own(this.model.backend.copyOf(tensor));
		}
		return (OnnxTensorLike) value;
	}

	private OnnxTensor wrap(DeviceTensor tensor, boolean written, boolean onHost) {
		if (this.work == null) {
			this.place = this.model.device.lend();
			this.work = new StreamWork(this.model.device.streamAt(this.place));
		}
		Span span = Internals.span(tensor.buffer);
		long address = written ? this.work.write(span) : this.work.read(span);
		Binding binding = this.model.backend.binding();
		if (!onHost) {
			long value = OrtBridge.newTensor(true, this.model.pool.id(), address, span.size(), tensor.shape,
					tensor.elementType);
			return own(binding.tensorOf(value, tensor.elementType, tensor.shape));
		}
		ByteBuffer bytes = ByteBuffer.allocateDirect(Math.toIntExact(span.size())).order(ByteOrder.nativeOrder());
		if (written) {
			this.deliveries.add(() -> tensor.buffer.copyFrom(bytes.duplicate()));
		}
		else {
			tensor.buffer.copyTo(bytes.duplicate());
		}
		return own(binding.tensorOver(bytes, tensor.elementType, tensor.shape));
	}

	private OnnxTensor own(OnnxTensor tensor) {
		this.made.add(tensor);
		return tensor;
	}

	/**
	 * The copy of an input that passes through to its pinned output. An unfit output is
	 * refused before the run, since on a GPU ONNX Runtime may write to it too.
	 */
	private Runnable filling(String name, OnnxTensorLike input, OnnxValue output) {
		TensorInfo info = input.getInfo();
		if (!(input instanceof OnnxTensor source && output instanceof OnnxTensor target)
				|| info.type == OnnxJavaType.STRING) {
			throw cannotFill(name, "Request the output, and do not pin it");
		}
		if (target.getInfo().type != info.type || !Arrays.equals(target.getInfo().getShape(), info.getShape())) {
			throw cannotFill(name, "Pin a " + info.type + " tensor of shape " + Arrays.toString(info.getShape()));
		}
		Binding binding = this.model.backend.binding();
		return () -> binding.memoryOf(target).put(binding.memoryOf(source));
	}

	private static IllegalArgumentException cannotFill(String name, String remedy) {
		return new IllegalArgumentException("The output " + Text.quote(name)
				+ " is an input too, and cannot be copied to its pinned tensor. " + remedy + ".");
	}

	@Override
	public void close() {
		try (StreamWork ended = this.work) {
			this.made.forEach(OnnxTensor::close);
		}
		finally {
			if (this.place >= 0) {
				this.model.device.giveBack(this.place);
			}
		}
	}

}
