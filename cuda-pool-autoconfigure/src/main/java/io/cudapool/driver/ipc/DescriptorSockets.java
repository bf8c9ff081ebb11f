package io.cudapool.driver.ipc;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Unix sockets that carry one of a driver's descriptors along with a message. Only
 * {@link Listener#accept} blocks.
 *
 * @hidden
 */
@Internal
public interface DescriptorSockets {

	/** Creates the socket's file, with whatever permissions the umask leaves. */
	Listener listen(Path file) throws IOException;

	/** Answers null while the listener's queue is full. */
	@Nullable Connection connect(Path file) throws IOException;

	/** For one thread at a time. */
	interface Listener extends AutoCloseable {

		/** Answers null when nobody came in that time. */
		@Nullable Connection accept(int timeoutMillis) throws IOException;

		@Override
		void close();

	}

	/** Safe for use from any thread. */
	interface Connection extends AutoCloseable {

		/** Whether the kernel says that the other end runs as this process's user. */
		boolean isSameUser() throws IOException;

		/** Sends a short message. The descriptor stays the caller's. */
		void send(int descriptor, byte[] message) throws IOException;

		/** Reads what has arrived into a buffer with room; false at the end. */
		boolean read(ByteBuffer target) throws IOException;

		/**
		 * The descriptor that came with the bytes read. It closes with the connection.
		 */
		int descriptor() throws IOException;

		/** Whether the other end has closed. Anything that it sends is dropped. */
		default boolean isPeerGone() {
			try {
				return !read(ByteBuffer.allocate(256));
			}
			catch (IOException ex) {
				return true;
			}
		}

		@Override
		void close();

	}

}
