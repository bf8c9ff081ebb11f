package io.cudapool.guest.onnx;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxTensorLike;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.TensorInfo;
import io.cudapool.engine.base.Text;

/**
 * An input that the model also lists as an output. ONNX Runtime answers with the input's
 * own memory, and leaves a pinned output as it was. So it is fed a private copy, which
 * lives as long as the answer, and the pinned output is filled here.
 *
 * @param fed what ONNX Runtime is given
 */
record PassThrough(Binding binding, String name, OnnxTensorLike fed) {

	/** What each answer points into. */
	private static final Map<OnnxValue, Object> sources = Collections.synchronizedMap(new WeakHashMap<>());

	/** {@code input} is an {@link OnnxTensorLike} or a {@link DeviceTensor}. */
	static PassThrough of(Backend backend, String name, Object input) {
		Binding binding = backend.binding();
		if (input instanceof DeviceTensor tensor) {
			ByteBuffer bytes = direct(tensor.buffer.sizeBytes());
			tensor.buffer.copyTo(bytes.duplicate());
			return new PassThrough(binding, name, backend.tensorOver(bytes, tensor.elementType, tensor.shape));
		}
		// Strings are always in memory that ONNX Runtime owns, and shares with the
		// answer.
		if (input instanceof OnnxTensor tensor && tensor.getInfo().type != OnnxJavaType.STRING) {
			ByteBuffer memory = binding.memoryOf(tensor);
			ByteBuffer bytes = direct(memory.remaining()).put(memory).flip();
			return new PassThrough(binding, name,
					backend.tensorOver(bytes, Binding.elementTypeOf(tensor), tensor.getInfo().getShape()));
		}
		return new PassThrough(binding, name, (OnnxTensorLike) input);
	}

	static ByteBuffer direct(long bytes) {
		return ByteBuffer.allocateDirect(Math.toIntExact(bytes)).order(ByteOrder.nativeOrder());
	}

	/** Keeps the memory under a result's value for as long as that is reachable. */
	void outlive(OnnxValue answer) {
		sources.put(answer, this.fed);
	}

	/** Copies the input to a pinned output. */
	void fill(Object output) {
		TensorInfo info = this.fed.getInfo();
		if (output instanceof DeviceTensor target) {
			requireLike(info, target.type, target.shape);
			target.buffer.copyFrom(bytes());
			return;
		}
		if (!(output instanceof OnnxTensor target) || info.type == OnnxJavaType.STRING) {
			throw refusal("Request the output, and do not pin it");
		}
		requireLike(info, target.getInfo().type, target.getInfo().getShape());
		this.binding.memoryOf(target).put(bytes());
	}

	private ByteBuffer bytes() {
		if (this.fed instanceof OnnxTensor tensor) {
			return this.binding.memoryOf(tensor);
		}
		throw refusal("Request the output, and do not pin it");
	}

	private void requireLike(TensorInfo input, OnnxJavaType type, long[] shape) {
		if (type != input.type || !Arrays.equals(shape, input.getShape())) {
			throw refusal("Pin a " + input.type + " tensor of shape " + Arrays.toString(input.getShape()));
		}
	}

	private IllegalArgumentException refusal(String remedy) {
		return new IllegalArgumentException("The output " + Text.quote(this.name)
				+ " is an input too, and cannot be copied to its pinned tensor. " + remedy + ".");
	}

}
