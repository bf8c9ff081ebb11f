package io.cudapool.driver.jcuda;

import java.io.IOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

import com.sun.jna.NativeLibrary;
import com.sun.jna.Platform;
import io.cudapool.driver.ipc.DescriptorClient;
import io.cudapool.driver.ipc.DescriptorServer;
import io.cudapool.driver.ipc.DescriptorSockets;
import io.cudapool.error.SharingException;
import io.cudapool.support.Rig;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * The real hand-over, with a pipe in place of a pool. It needs no GPU, but is tagged so
 * that it also meets a GPU host's kernel.
 */
@EnabledOnOs(OS.LINUX)
@Tag("gpu")
class DescriptorHandOverTests {

	private static final byte[] MESSAGE = { 1, 2, 3 };

	private static final long TIMEOUT = TimeUnit.SECONDS.toNanos(60);

	private final DescriptorSockets sockets = new LibcSockets();

	private final int[] pipe = new int[2];

	@TempDir
	Path folder;

	private Path socket;

	@BeforeEach
	void openPipe() {
		this.socket = this.folder.resolve("pool.sock");
		// O_NONBLOCK
		assertThat(libc("pipe2", this.pipe, 0x800)).isZero();
	}

	@AfterEach
	void closePipe() {
		LibC.close(this.pipe[0]);
		LibC.close(this.pipe[1]);
	}

	@Test
	void eachClientGetsAWorkingDescriptorOfItsOwn() {
		try (DescriptorServer server = serve(this.sockets);
				DescriptorClient first = connect(this.sockets);
				DescriptorClient second = connect(this.sockets)) {
			assertThat(List.of(first.descriptor(), second.descriptor(), this.pipe[1])).doesNotHaveDuplicates();
			assertThat(first.message()).isEqualTo(MESSAGE);
			assertThat(libc("write", first.descriptor(), new byte[] { 7 }, 1L)).isOne();
			assertThat(libc("write", second.descriptor(), new byte[] { 8 }, 1L)).isOne();
			byte[] read = new byte[2];
			assertThat(libc("read", this.pipe[0], read, 2L)).isEqualTo(2);
			assertThat(read).containsExactly(7, 8);
			assertThat(server.peers()).isEqualTo(2);
		}
		LibC.close(this.pipe[1]);
		this.pipe[1] = -1;
		assertThat(libc("read", this.pipe[0], new byte[1], 1L)).as("the end, as no copy is left open").isZero();
		assertThat(this.folder).isEmptyDirectory();
	}

	@Test
	void eitherSideSeesTheOtherGo() {
		DescriptorServer server = serve(this.sockets);
		try (server; DescriptorClient staying = connect(this.sockets)) {
			connect(this.sockets).close();
			Rig.until(() -> server.peers() == 1);
			assertThat(staying.isPeerGone()).isFalse();
			server.close();
			assertThat(staying.isPeerGone()).isTrue();
		}
	}

	@Test
	void theSocketIsNeverOpenToOtherUsers() throws IOException {
		List<String> directories = new ArrayList<>();
		DescriptorSockets watched = new DescriptorSockets() {

			@Override
			public Listener listen(Path file) throws IOException {
				directories.add(permissionsOf(file.getParent()));
				return DescriptorHandOverTests.this.sockets.listen(file);
			}

			@Override
			public Connection connect(Path file) {
				throw new UnsupportedOperationException();
			}

		};
		Files.setPosixFilePermissions(this.folder, PosixFilePermissions.fromString("rwxr-xr-x"));
		try (DescriptorServer server = serve(watched)) {
			assertThat(directories).containsExactly("rwx------");
			assertThat(permissionsOf(this.socket)).isEqualTo("rw-------");
			assertThat(this.folder.toFile().list()).containsExactly("pool.sock");
			assertThat(server.peers()).isZero();
		}
	}

	@Test
	void bothSidesRefuseAnotherUser() {
		DescriptorSockets expectingAnother = new LibcSockets(() -> LibC.geteuid() + 1);
		try (DescriptorServer server = serve(expectingAnother)) {
			assertRefused("turned this process away", () -> connect(this.sockets));
			assertThat(server.peers()).isZero();
		}
		try (DescriptorServer server = serve(this.sockets)) {
			assertRefused("another user", () -> connect(expectingAnother));
			Rig.until(() -> server.peers() == 0);
		}
	}

	@Test
	void aStaleSocketIsNamedToAClientAndReplacedByAServer() throws IOException {
		plainListener().close();
		assertRefused("exporter has gone", () -> connect(this.sockets));
		try (DescriptorServer server = serve(this.sockets)) {
			assertRefused("listening there already", () -> serve(this.sockets));
			try (DescriptorClient client = connect(this.sockets)) {
				assertThat(client.message()).isEqualTo(MESSAGE);
				Rig.until(() -> server.peers() == 1);
			}
		}
	}

	@Test
	void neverRemovesAFileThatIsNotItsOwn() throws IOException {
		DescriptorServer server = serve(this.sockets);
		Files.move(this.socket, this.folder.resolve("moved"));
		Files.writeString(this.socket, "precious");
		server.close();
		assertRefused("not a socket", () -> serve(this.sockets));
		assertThat(this.socket).hasContent("precious");
		assertThat(this.folder.toFile().list()).containsExactlyInAnyOrder("pool.sock", "moved");
	}

	@Test
	void refusesPathsThatCannotWork() {
		assertRefused("no such socket", () -> connect(this.sockets));
		this.socket = this.folder.resolve("missing/pool.sock");
		assertRefused("directory does not exist", () -> serve(this.sockets));
		this.socket = this.folder.resolve("s".repeat(110));
		assertRefused("too long", () -> serve(this.sockets));
		assertRefused("too long", () -> connect(this.sockets));
	}

	@Test
	void aSilentPeerTimesOutAndAWaitCanBeInterrupted() throws IOException {
		try (ServerSocketChannel silent = plainListener()) {
			assertRefused("No answer came within 20 ms",
					() -> DescriptorClient.connect(this.sockets, this.socket, 3, TimeUnit.MILLISECONDS.toNanos(20)));
			Thread.currentThread().interrupt();
			assertRefused("interrupted", () -> connect(this.sockets));
			assertThat(Thread.interrupted() && silent.isOpen()).isTrue();
		}
	}

	@Test
	void aShortAnswerOrOneWithoutADescriptorIsAClearError() throws IOException {
		try (ServerSocketChannel listener = plainListener()) {
			for (int length : new int[] { 1, MESSAGE.length }) {
				CompletableFuture<DescriptorClient> client = Rig.inThread(() -> connect(this.sockets));
				try (SocketChannel peer = listener.accept()) {
					peer.write(ByteBuffer.allocate(length));
				}
				assertRefused((length == 1) ? "exporter has gone" : "No file descriptor", () -> Rig.get(client));
			}
		}
	}

	private DescriptorServer serve(DescriptorSockets through) {
		return DescriptorServer.start(through, this.socket, this.pipe[1], MESSAGE);
	}

	private DescriptorClient connect(DescriptorSockets through) {
		return DescriptorClient.connect(through, this.socket, MESSAGE.length, TIMEOUT);
	}

	private ServerSocketChannel plainListener() throws IOException {
		return ServerSocketChannel.open(StandardProtocolFamily.UNIX).bind(UnixDomainSocketAddress.of(this.socket));
	}

	private static String permissionsOf(Path file) throws IOException {
		return PosixFilePermissions.toString(Files.getPosixFilePermissions(file));
	}

	private static int libc(String function, Object... arguments) {
		return NativeLibrary.getInstance(Platform.C_LIBRARY_NAME).getFunction(function).invokeInt(arguments);
	}

	private static void assertRefused(String message, ThrowingCallable call) {
		assertThatExceptionOfType(SharingException.class).isThrownBy(call).withMessageContaining(message);
	}

}
