package io.cudapool.driver.jcuda;

import java.io.IOException;
import java.net.ConnectException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.Charset;
import java.nio.file.Path;
import java.util.function.IntSupplier;

import com.sun.jna.Native;
import com.sun.jna.Platform;
import io.cudapool.driver.ipc.DescriptorSockets;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Sockets that carry real file descriptors, which the JDK's cannot.
 *
 * @hidden
 */
@Internal
public final class LibcSockets implements DescriptorSockets {

	/** {@code sizeof(struct sockaddr_un)}. */
	private static final int ADDRESS_BYTES = 110;

	private static final int BACKLOG = 64;

	private final IntSupplier user;

	public LibcSockets() {
		this(LibC::geteuid);
	}

	/** {@code user} answers the uid that the other end must have. */
	LibcSockets(IntSupplier user) {
		this.user = user;
	}

	@Override
	public Listener listen(Path file) throws IOException {
		byte[] address = addressOf(file);
		int socket = open();
		if (LibC.bind(socket, address, address.length) != 0 || LibC.listen(socket, BACKLOG) != 0) {
			IOException failure = LibC.failure("Listening");
			LibC.close(socket);
			throw failure;
		}
		return new LibcListener(socket);
	}

	@Override
	public @Nullable Connection connect(Path file) throws IOException {
		byte[] address = addressOf(file);
		int socket = open();
		if (LibC.connect(socket, address, address.length) == 0) {
			return new LibcConnection(socket, this.user.getAsInt());
		}
		try {
			if (LibC.shouldRetry()) {
				return null;
			}
			throw (Native.getLastError() == LibC.ECONNREFUSED) ? new ConnectException("Connection refused")
					: LibC.failure("Connecting");
		}
		finally {
			LibC.close(socket);
		}
	}

	private static int open() throws IOException {
		if (!Platform.isLinux() || !Platform.is64Bit()) {
			throw new IOException("Sharing needs 64-bit Linux.");
		}
		int socket = LibC.socket(LibC.AF_UNIX, LibC.SOCK_STREAM | LibC.SOCKET_FLAGS, 0);
		if (socket < 0) {
			throw LibC.failure("Creating a socket");
		}
		return socket;
	}

	private static byte[] addressOf(Path file) throws IOException {
		byte[] name = file.toString().getBytes(Charset.forName(System.getProperty("native.encoding")));
		if (name.length >= ADDRESS_BYTES - Short.BYTES) {
			throw new IOException("The path is too long for a socket. Choose a shorter one.");
		}
		return ByteBuffer.allocate(ADDRESS_BYTES)
			.order(ByteOrder.nativeOrder())
			.putShort((short) LibC.AF_UNIX)
			.put(name)
			.array();
	}

	private final class LibcListener implements Listener {

		private int socket;

		LibcListener(int socket) {
			this.socket = socket;
		}

		@Override
		public @Nullable Connection accept(int timeoutMillis) throws IOException {
			// A pollfd is an int and two shorts. Whatever poll answers, accept decides.
			LibC.poll(new int[] { this.socket, LibC.POLLIN }, 1, timeoutMillis);
			int peer = LibC.accept4(this.socket, 0, 0, LibC.SOCKET_FLAGS);
			if (peer >= 0) {
				return new LibcConnection(peer, LibcSockets.this.user.getAsInt());
			}
			if (LibC.shouldRetry()) {
				return null;
			}
			throw LibC.failure("Accepting");
		}

		@Override
		public void close() {
			if (this.socket >= 0) {
				LibC.close(this.socket);
				this.socket = -1;
			}
		}

	}

}
