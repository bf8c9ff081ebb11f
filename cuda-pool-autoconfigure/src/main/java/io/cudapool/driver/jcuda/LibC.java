package io.cudapool.driver.jcuda;

import java.io.IOException;

import com.sun.jna.Native;
import com.sun.jna.Platform;
import com.sun.jna.Pointer;

/**
 * The C library's socket functions on 64-bit Linux, mapped directly by JNA. An array is
 * an out parameter or a structure.
 */
final class LibC {

	static final int AF_UNIX = 1;

	static final int SOCK_STREAM = 1;

	/** {@code SOCK_NONBLOCK | SOCK_CLOEXEC}. */
	static final int SOCKET_FLAGS = 0x800 | 0x80000;

	static final int SOL_SOCKET = 1;

	static final int SO_PEERCRED = 17;

	static final int SCM_RIGHTS = 1;

	static final int MSG_NOSIGNAL = 0x4000;

	static final int MSG_CMSG_CLOEXEC = 0x40000000;

	static final int POLLIN = 1;

	static final int EINTR = 4;

	static final int EAGAIN = 11;

	static final int ECONNRESET = 104;

	static final int ECONNREFUSED = 111;

	static {
		Native.register(LibC.class, Platform.C_LIBRARY_NAME);
	}

	private LibC() {
	}

	/** Whether the thread's last call failed only because it came too early. */
	static boolean shouldRetry() {
		int error = Native.getLastError();
		return error == EAGAIN || error == EINTR;
	}

	/** The failure of the thread's last call. */
	static IOException failure(String call) {
		return new IOException(call + " failed: " + strerror(Native.getLastError()) + ".");
	}

	static native String strerror(int error);

	static native int geteuid();

	static native int socket(int domain, int type, int protocol);

	static native int bind(int socket, byte[] address, int length);

	static native int listen(int socket, int backlog);

	static native int accept4(int socket, long address, long length, int flags);

	static native int connect(int socket, byte[] address, int length);

	static native int poll(int[] requests, long count, int timeoutMillis);

	static native int getsockopt(int socket, int level, int option, int[] value, int[] length);

	static native long sendmsg(int socket, Pointer message, int flags);

	static native long recvmsg(int socket, Pointer message, int flags);

	static native int close(int descriptor);

}
