package io.cudapool.guest.onnx;

import java.util.function.LongConsumer;
import java.util.function.LongSupplier;

import io.cudapool.engine.Scope;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import org.jspecify.annotations.Nullable;

/**
 * An attempt to create a session. ONNX Runtime fills the weights on the default stream,
 * which does not wait for the model's. So each piece is handed out only after its
 * zeroing, and its last owner's work, have ended.
 */
final class Load extends Work {

	private final @Nullable Weights weights;

	private volatile boolean ended;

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
	void received(Piece piece) {
		if (this.weights != null && this.weights.takes(piece.span().size())) {
			this.weights.add(piece);
		}
		settle(this.scope.stream);
		super.received(piece);
	}

	@Override
	void returned(Piece piece) {
		super.returned(piece);
		if (this.weights != null) {
			this.weights.forget(piece);
		}
		if (!this.ended) {
			awaitDefaultStream();
		}
	}

	@Override
	void end() {
		this.ended = true;
		Log.quietly("Waiting for a model's weights", this::awaitDefaultStream);
	}

	private void awaitDefaultStream() {
		DeviceStream legacy = this.scope.stream.successor;
		legacy.device.unlessBroken(() -> settle(legacy));
	}

}
