package io.cudapool.driver.ipc;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.ConnectException;
import java.nio.ByteBuffer;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

import io.cudapool.driver.ipc.DescriptorSockets.Connection;
import io.cudapool.error.Internal;
import io.cudapool.error.SharingException;

/**
 * What a {@link DescriptorServer} has handed over. The descriptor is valid until this is
 * closed.
 *
 * @hidden
 */
@Internal
public final class DescriptorClient implements AutoCloseable {

	private static final long POLL_NANOS = 1_000_000;

	private final Connection connection;

	private final int descriptor;

	private final byte[] message;

	private DescriptorClient(Connection connection, int descriptor, byte[] message) {
		this.connection = connection;
		this.descriptor = descriptor;
		this.message = message;
	}

	/** Connects, and waits for the descriptor and a message of that length. */
	public static DescriptorClient connect(DescriptorSockets sockets, Path path, int messageBytes, long timeoutNanos) {
		Wait wait = new Wait(System.nanoTime(), timeoutNanos);
		try {
			Connection connection = open(sockets, SocketFile.requireUsable(path), wait);
			try {
				byte[] message = receive(connection, messageBytes, wait);
				return new DescriptorClient(connection, connection.descriptor(), message);
			}
			catch (IOException | RuntimeException ex) {
				connection.close();
				throw ex;
			}
		}
		catch (IOException ex) {
			throw new SharingException("Cannot import a pool from " + path + ". " + describe(ex), ex);
		}
	}

	private static Connection open(DescriptorSockets sockets, Path path, Wait wait) throws IOException {
		if (Files.notExists(path)) {
			throw new IOException("There is no such socket. Start the exporter first, and check the path.");
		}
		try {
			Connection connection = sockets.connect(path);
			while (connection == null) {
				wait.pause();
				connection = sockets.connect(path);
			}
			return connection;
		}
		catch (ConnectException ex) {
			throw new IOException("Nothing listens there: the exporter has gone. Start it again.", ex);
		}
	}

	private static byte[] receive(Connection connection, int bytes, Wait wait) throws IOException {
		if (!connection.isSameUser()) {
			throw new IOException("The process there runs as another user. Run both as the same one.");
		}
		ByteBuffer message = ByteBuffer.allocate(bytes);
		while (connection.read(message)) {
			if (!message.hasRemaining()) {
				return message.array();
			}
			wait.pause();
		}
		throw new IOException(
				"The exporter has gone, or turned this process away, before handing the pool over." + " See its log.");
	}

	/** The message of a file system's exception is often no more than the path. */
	static String describe(IOException ex) {
		return (ex instanceof FileSystemException) ? ex + ". Check the path and its permissions."
				: String.valueOf(ex.getMessage());
	}

	public int descriptor() {
		return this.descriptor;
	}

	public byte[] message() {
		return this.message.clone();
	}

	/** Whether the server has closed, or its process has ended. */
	public boolean isPeerGone() {
		return this.connection.isPeerGone();
	}

	@Override
	public void close() {
		this.connection.close();
	}

	private record Wait(long start, long timeoutNanos) {

		void pause() throws IOException {
			if (Thread.currentThread().isInterrupted()) {
				throw new InterruptedIOException("The thread was interrupted while it waited for the exporter.");
			}
			if (System.nanoTime() - this.start >= this.timeoutNanos) {
				throw new IOException("No answer came within " + TimeUnit.NANOSECONDS.toMillis(this.timeoutNanos)
						+ " ms. Check that the socket is an exporter's, or wait longer.");
			}
			LockSupport.parkNanos(POLL_NANOS);
		}

	}

}
