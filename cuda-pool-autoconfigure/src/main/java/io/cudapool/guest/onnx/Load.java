package io.cudapool.guest.onnx;

import java.util.function.LongSupplier;

import io.cudapool.engine.Scope;
import io.cudapool.engine.admission.Bookings.Booking;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.stream.DeviceStream;

/**
 * An attempt to create a session. ONNX Runtime fills the weights on the default stream,
 * which does not wait for the model's. So each piece is handed out only after its
 * zeroing, and its last owner's work, have ended.
 */
final class Load extends Work {

	private volatile boolean ended;

	Load(Scope scope, Booking booking, LongSupplier nanosLeft) {
		super(scope, booking, nanosLeft);
	}

	@Override
	void received(Piece piece) {
		settle(this.scope.stream);
		super.received(piece);
	}

	@Override
	void returned(Piece piece) {
		super.returned(piece);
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
