package io.cudapool.driver.simulated;

import java.io.Closeable;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;

import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.ipc.DescriptorSockets;
import io.cudapool.error.Internal;
import jdk.net.ExtendedSocketOptions;
import org.jspecify.annotations.Nullable;

/**
 * Real sockets that carry a simulated descriptor as a token ahead of the message. The
 * token names the process and the driver, since it means nothing to any other.
 *
 * @hidden
 */
@Internal
public final class TokenSockets implements DescriptorSockets {

	private static final int TOKEN_BYTES = Long.BYTES + Integer.BYTES;

	private final long driver;

	public TokenSockets(DriverCalls calls) {
		this.driver = (ProcessHandle.current().pid() << 32) + System.identityHashCode(calls);
	}

	@Override
	public Listener listen(Path file) throws IOException {
		ServerSocketChannel channel = ServerSocketChannel.open(StandardProtocolFamily.UNIX);
		try {
			channel.bind(UnixDomainSocketAddress.of(file)).configureBlocking(false);
			return new TokenListener(channel);
		}
		catch (IOException | RuntimeException ex) {
			channel.close();
			throw ex;
		}
	}

	@Override
	public @Nullable Connection connect(Path file) throws IOException {
		SocketChannel channel = SocketChannel.open(StandardProtocolFamily.UNIX);
		boolean connected = false;
		try {
			channel.configureBlocking(false);
			connected = channel.connect(UnixDomainSocketAddress.of(file)) || channel.finishConnect();
			return connected ? new TokenConnection(channel) : null;
		}
		finally {
			if (!connected) {
				channel.close();
			}
		}
	}

	private static void release(Closeable channel) {
		try {
			channel.close();
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

	private final class TokenListener implements Listener {

		private final ServerSocketChannel channel;

		TokenListener(ServerSocketChannel channel) {
			this.channel = channel;
		}

		@Override
		public @Nullable Connection accept(int timeoutMillis) throws IOException {
			try (Selector selector = Selector.open()) {
				this.channel.register(selector, SelectionKey.OP_ACCEPT);
				selector.select(timeoutMillis);
			}
			SocketChannel peer = this.channel.accept();
			if (peer == null) {
				return null;
			}
			peer.configureBlocking(false);
			return new TokenConnection(peer);
		}

		@Override
		public void close() {
			release(this.channel);
		}

	}

	private final class TokenConnection implements Connection {

		private final SocketChannel channel;

		private final ByteBuffer token = ByteBuffer.allocate(TOKEN_BYTES);

		TokenConnection(SocketChannel channel) {
			this.channel = channel;
		}

		@Override
		public boolean isSameUser() throws IOException {
			// The JDK names the process's user only as the owner of a file that it makes.
			Path own = Files.createTempFile("cuda-pool-simulated", null);
			try {
				return this.channel.getOption(ExtendedSocketOptions.SO_PEERCRED).user().equals(Files.getOwner(own));
			}
			finally {
				Files.delete(own);
			}
		}

		@Override
		public void send(int descriptor, byte[] message) throws IOException {
			ByteBuffer bytes = ByteBuffer.allocate(TOKEN_BYTES + message.length);
			this.channel.write(bytes.putLong(TokenSockets.this.driver).putInt(descriptor).put(message).flip());
			if (bytes.hasRemaining()) {
				throw new IOException("The socket did not take the whole message.");
			}
		}

		@Override
		public synchronized boolean read(ByteBuffer target) throws IOException {
			long count = this.channel.read(new ByteBuffer[] { this.token, target });
			if (!this.token.hasRemaining() && this.token.getLong(0) != TokenSockets.this.driver) {
				throw new IOException("The answer is not from this simulated driver, whose memory no other can reach."
						+ " Export and import on one SimulatedDriver, or both on the real driver.");
			}
			return count >= 0;
		}

		@Override
		public synchronized int descriptor() {
			return this.token.getInt(Long.BYTES);
		}

		@Override
		public void close() {
			release(this.channel);
		}

	}

}
