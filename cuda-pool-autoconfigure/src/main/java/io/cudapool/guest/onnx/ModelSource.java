package io.cudapool.guest.onnx;

import java.io.IOException;
import java.io.InputStream;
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

	/** The model's file. */
	InputStream read() throws IOException;

	/** The bytes from a buffer's position to its limit. */
	record InMemory(ByteBuffer bytes) implements ModelSource {

		@Override
		public long weightBytes() {
			return this.bytes.remaining();
		}

		@Override
		public InputStream read() {
			ByteBuffer rest = this.bytes.duplicate();
			return new InputStream() {

				@Override
				public int read() {
					return rest.hasRemaining() ? rest.get() & 0xff : -1;
				}

				@Override
				public int read(byte[] target, int offset, int length) {
					int count = Math.min(length, rest.remaining());
					rest.get(target, offset, count);
					return (count > 0 || length == 0) ? count : -1;
				}

				@Override
				public long skip(long wanted) {
					int count = (int) Math.min(Math.max(0, wanted), rest.remaining());
					rest.position(rest.position() + count);
					return count;
				}

			};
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
