package io.cudapool.guest.onnx;

import java.nio.ByteBuffer;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.SessionOptions;

/**
 * Where a model is read from.
 */
interface ModelSource {

	/** About how much its weights take: the size of its file and its external data. */
	long weightBytes();

	OrtSession open(OrtEnvironment environment, SessionOptions options) throws OrtException;

	/** The bytes from a buffer's position to its limit. */
	record InMemory(ByteBuffer bytes) implements ModelSource {

		@Override
		public long weightBytes() {
			return this.bytes.remaining();
		}

		@Override
		@SuppressWarnings("ByteBufferBackingArray")
		public OrtSession open(OrtEnvironment environment, SessionOptions options) throws OrtException {
			if (this.bytes.isDirect()) {
				return environment.createSession(this.bytes, options);
			}
			if (this.bytes.hasArray() && this.bytes.array().length == this.bytes.remaining()) {
				return environment.createSession(this.bytes.array(), options);
			}
			byte[] copy = new byte[this.bytes.remaining()];
			this.bytes.duplicate().get(copy);
			return environment.createSession(copy, options);
		}

	}

}
