package io.cudapool.driver.jcuda;

import java.io.IOException;
import java.nio.ByteBuffer;

import com.sun.jna.Memory;
import com.sun.jna.Native;
import com.sun.jna.Pointer;
import io.cudapool.driver.ipc.DescriptorSockets.Connection;

/**
 * A connected socket that passes a descriptor as {@code SCM_RIGHTS}. No call blocks, and
 * the monitor keeps a call from using a number that was closed and given to another file.
 * <p>
 * A message is one piece of native memory: a {@code msghdr}, its one {@code iovec}, a
 * {@code cmsghdr} with its descriptors, and the bytes.
 */
final class LibcConnection implements Connection {

	private static final int MSG_IOV = 16;

	private static final int MSG_IOVLEN = 24;

	private static final int MSG_CONTROL = 32;

	private static final int MSG_CONTROLLEN = 40;

	private static final int IOV_BASE = 56;

	private static final int IOV_LEN = 64;

	private static final int CMSG_LEN = 72;

	private static final int CMSG_LEVEL = 80;

	private static final int CMSG_TYPE = 84;

	private static final int CMSG_DATA = 88;

	/** Padding leaves room for two descriptors; the kernel closes any more. */
	private static final int BYTES = 96;

	private final int user;

	private int socket;

	private int received = -1;

	LibcConnection(int socket, int user) {
		this.socket = socket;
		this.user = user;
	}

	@Override
	public synchronized boolean isSameUser() throws IOException {
		// A ucred: pid, uid and gid.
		int[] credentials = new int[3];
		if (LibC.getsockopt(this.socket, LibC.SOL_SOCKET, LibC.SO_PEERCRED, credentials,
				new int[] { credentials.length * Integer.BYTES }) != 0) {
			throw LibC.failure("Asking for the other process's user");
		}
		return credentials[1] == this.user;
	}

	@Override
	public synchronized void send(int descriptor, byte[] bytes) throws IOException {
		try (Memory message = message(bytes.length)) {
			message.setLong(CMSG_LEN, CMSG_DATA - CMSG_LEN + Integer.BYTES);
			message.setInt(CMSG_LEVEL, LibC.SOL_SOCKET);
			message.setInt(CMSG_TYPE, LibC.SCM_RIGHTS);
			message.setInt(CMSG_DATA, descriptor);
			message.write(BYTES, bytes, 0, bytes.length);
			if (LibC.sendmsg(this.socket, message, LibC.MSG_NOSIGNAL) != bytes.length) {
				throw LibC.failure("Sending");
			}
		}
	}

	@Override
	public synchronized boolean read(ByteBuffer target) throws IOException {
		try (Memory message = message(target.remaining())) {
			long count = LibC.recvmsg(this.socket, message, LibC.MSG_CMSG_CLOEXEC);
			if (count < 0) {
				if (!LibC.shouldRetry() && Native.getLastError() != LibC.ECONNRESET) {
					throw LibC.failure("Receiving");
				}
				return LibC.shouldRetry();
			}
			keepFirstDescriptor(message);
			if (count > 0) {
				target.put(message.getByteArray(BYTES, (int) count));
			}
			return count > 0;
		}
	}

	private void keepFirstDescriptor(Memory message) {
		if (message.getLong(MSG_CONTROLLEN) == 0 || message.getInt(CMSG_LEVEL) != LibC.SOL_SOCKET
				|| message.getInt(CMSG_TYPE) != LibC.SCM_RIGHTS) {
			return;
		}
		long end = Math.min(BYTES, CMSG_LEN + message.getLong(CMSG_LEN));
		for (long at = CMSG_DATA; at + Integer.BYTES <= end; at += Integer.BYTES) {
			if (this.received < 0) {
				this.received = message.getInt(at);
			}
			else {
				LibC.close(message.getInt(at));
			}
		}
	}

	private static Memory message(int bytes) {
		Memory message = new Memory((long) BYTES + bytes);
		message.clear();
		long base = Pointer.nativeValue(message);
		message.setLong(MSG_IOV, base + IOV_BASE);
		message.setLong(MSG_IOVLEN, 1);
		message.setLong(MSG_CONTROL, base + CMSG_LEN);
		message.setLong(MSG_CONTROLLEN, BYTES - CMSG_LEN);
		message.setLong(IOV_BASE, base + BYTES);
		message.setLong(IOV_LEN, bytes);
		return message;
	}

	@Override
	public synchronized int descriptor() throws IOException {
		if (this.received < 0) {
			throw new IOException("No file descriptor came with the answer. Check that the socket is an exporter's"
					+ " on the real driver, and that this process may open another file.");
		}
		return this.received;
	}

	@Override
	public synchronized void close() {
		if (this.received >= 0) {
			LibC.close(this.received);
		}
		if (this.socket >= 0) {
			LibC.close(this.socket);
		}
		this.received = -1;
		this.socket = -1;
	}

}
