package io.cudapool.guest.onnx;

import java.util.function.LongConsumer;
import java.util.function.LongSupplier;

import io.cudapool.engine.Scope;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import org.jspecify.annotations.Nullable;

/**
 * An attempt to create a session. ONNX Runtime fills the weights on the legacy stream,
 * which the model's stream does not wait for, so the attempt does.
 */
final class Load extends Work {

	private final @Nullable Weights weights;

	Load(Scope scope, LongConsumer onPeak, LongSupplier nanosLeft, @Nullable Weights weights) {
		super(scope, onPeak, nanosLeft);
		this.weights = weights;
	}

	@Override
	Span allocate(long bytes) {
		return (this.weights != null && this.weights.takes(bytes)) ? this.weights.allocate(this.scope, bytes)
				: super.allocate(bytes);
	}

	@Override
	void end() {
		DeviceStream legacy = this.scope.stream.successor;
		Log.quietly("Waiting for a model's weights", () -> legacy.device.unlessBroken(legacy.timeline::settle));
	}

}
