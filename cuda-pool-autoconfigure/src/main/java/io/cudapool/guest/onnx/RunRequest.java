package io.cudapool.guest.onnx;

import java.nio.ByteBuffer;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxTensorLike;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.RunOptions;
import io.cudapool.Internals;
import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.admission.Spillable;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Lease;
import io.cudapool.engine.memory.Span;
import org.jspecify.annotations.Nullable;

/**
 * One run's arguments, as its caller gave them. Making it checks them, and takes nothing.
 * Their {@link Route} has seen to it that they are on the model's device.
 */
final class RunRequest {

	final Map<String, ?> inputs;

	final Set<String> requested;

	final Map<String, ?> pinned;

	final @Nullable RunOptions options;

	private final ModelContext model;

	private final Set<Spillable> groups = new LinkedHashSet<>();

	RunRequest(ModelContext model, Map<String, ?> inputs, Set<String> requested, Map<String, ?> pinned,
			@Nullable RunOptions options) {
		this.model = model;
		this.inputs = inputs;
		this.requested = requested;
		this.pinned = pinned;
		this.options = options;
		check();
	}

	/** ONNX Runtime would read the freed memory of what is closed. */
	void check() {
		this.inputs.forEach((name, value) -> check(name, value, OnnxTensorLike.class));
		this.pinned.forEach((name, value) -> {
			check(name, value, OnnxValue.class);
			if (value instanceof DeviceTensor tensor) {
				if (tensor.buffer.isReadOnly()) {
					throw invalid(name, "is an output, but its buffer is read-only");
				}
				Internals.span(tensor.buffer).requireWritable();
			}
		});
		try {
			if (this.options != null) {
				// Only their getters check.
				this.options.getLogVerbosityLevel();
			}
		}
		catch (IllegalStateException | OrtException ex) {
			throw new IllegalArgumentException("The run's options are closed. Close them after the run.", ex);
		}
	}

	private void check(String name, @Nullable Object value, Class<? extends OnnxValue> type) {
		if (value instanceof DeviceTensor tensor) {
			Span span = Internals.span(tensor.buffer);
			Lease lease = Lease.of(span.block());
			span.requireOpen();
			if (lease != null && lease.residency instanceof Spillable group) {
				this.groups.add(group);
			}
		}
		else if (!type.isInstance(value)) {
			throw invalid(name, "is " + ((value != null) ? "a " + value.getClass().getTypeName() : "null")
					+ ". Pass an OnnxTensor or a DeviceTensor");
		}
		else if (type.cast(value).isClosed()) {
			throw invalid(name, "is closed");
		}
	}

	private static IllegalArgumentException invalid(String name, String problem) {
		return new IllegalArgumentException("The tensor " + Text.quote(name) + " " + problem + ".");
	}

	Feed<OrtSession.Result> feed() {
		return new Feed.OfRequest(this.model.backend, this);
	}

	Call.Terms terms(Route route, @Nullable Observed observed) {
		long bytes = 0;
		boolean overlap = false;
		for (Object input : this.inputs.values()) {
			bytes += (input instanceof OnnxTensorLike tensor)
					? tensor.getInfo().getNumElements() * tensor.getInfo().type.size
					: ((DeviceTensor) input).buffer.sizeBytes();
			for (Object output : this.pinned.values()) {
				overlap |= rangeOf(input).overlaps(rangeOf(output));
			}
		}
		return new Call.Terms(route, bytes, List.copyOf(this.groups), !overlap,
				this.model.backend.handleOf(this.options), observed);
	}

	/** Host and device memory share one address space. */
	private Range rangeOf(Object value) {
		if (value instanceof DeviceTensor tensor) {
			return new Range(tensor.buffer.address(), tensor.buffer.sizeBytes());
		}
		if (value instanceof OnnxTensor tensor && tensor.getInfo().type != OnnxJavaType.STRING) {
			ByteBuffer memory = this.model.backend.binding().memoryOf(tensor);
			return new Range(HostMemory.addressOf(memory), memory.capacity());
		}
		return new Range(-1L - System.identityHashCode(value), 1);
	}

	private record Range(long start, long bytes) {

		boolean overlaps(Range other) {
			return this.start < other.start + other.bytes && other.start < this.start + this.bytes;
		}

	}

}
