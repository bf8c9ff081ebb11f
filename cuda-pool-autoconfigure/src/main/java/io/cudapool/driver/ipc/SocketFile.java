package io.cudapool.driver.ipc;

import java.io.IOException;
import java.net.ConnectException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.Objects;
import java.util.UUID;

import io.cudapool.driver.ipc.DescriptorSockets.Listener;
import io.cudapool.error.Internal;

/**
 * A listening socket whose file only its owner can open. A socket is born with the
 * umask's permissions, so it is bound inside a private directory, narrowed to 0600 there,
 * and only then given its name.
 *
 * @hidden
 */
@Internal
public final class SocketFile {

	/** What both {@code sockaddr_un} and the JDK take. */
	private static final int LONGEST_PATH_BYTES = 106;

	private static final int TYPE_BITS = 0xf000;

	private static final int SOCKET = 0xc000;

	private final Path path;

	private final Object key;

	private final Listener listener;

	private SocketFile(Path path, Object key, Listener listener) {
		this.path = path;
		this.key = key;
		this.listener = listener;
	}

	/** Listens at a path, which may hold a socket that this user has left behind. */
	public static SocketFile listen(DescriptorSockets sockets, Path file) throws IOException {
		Path path = requireUsable(file);
		Path parent = path.getParent();
		if (parent == null || !Files.isDirectory(parent)) {
			throw new IOException("Its directory does not exist. Create that first.");
		}
		Path staging = parent.resolve("." + UUID.randomUUID().toString().substring(0, 8));
		Path staged = requireUsable(staging.resolve("s"));
		Files.createDirectory(staging,
				PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------")));
		try {
			Listener listener = sockets.listen(staged);
			try {
				Files.setPosixFilePermissions(staged, PosixFilePermissions.fromString("rw-------"));
				Object key = keyOf(staged);
				removeIfStale(path, staged);
				publish(staged, path);
				return new SocketFile(path, key, listener);
			}
			catch (IOException | RuntimeException ex) {
				listener.close();
				throw ex;
			}
		}
		finally {
			Files.deleteIfExists(staged);
			Files.delete(staging);
		}
	}

	/** The absolute path, if a socket can have it. */
	static Path requireUsable(Path file) throws IOException {
		if (!file.getFileSystem().supportedFileAttributeViews().contains("unix")) {
			throw new IOException("Sharing needs a Unix file system. Use Linux.");
		}
		Path path = file.toAbsolutePath();
		if (path.toString().getBytes(StandardCharsets.UTF_8).length > LONGEST_PATH_BYTES) {
			throw new IOException("The path is too long: a socket's may have " + LONGEST_PATH_BYTES
					+ " bytes, and its directory's 95. Choose a shorter one.");
		}
		return path;
	}

	private static void removeIfStale(Path path, Path own) throws IOException {
		if (!Files.exists(path, LinkOption.NOFOLLOW_LINKS)) {
			return;
		}
		if (((Integer) Files.getAttribute(path, "unix:mode", LinkOption.NOFOLLOW_LINKS) & TYPE_BITS) != SOCKET
				|| !Files.getOwner(path, LinkOption.NOFOLLOW_LINKS).equals(Files.getOwner(own))) {
			throw new IOException("Something that is not a socket of this user is there. Choose another path.");
		}
		try (SocketChannel probe = SocketChannel.open(StandardProtocolFamily.UNIX)) {
			probe.configureBlocking(false);
			probe.connect(UnixDomainSocketAddress.of(path));
		}
		catch (ConnectException ex) {
			Files.deleteIfExists(path);
			return;
		}
		throw new IOException("A process is listening there already. Stop it, or choose another path.");
	}

	/** Unlike a rename, a link cannot replace what a rival has just put there. */
	private static void publish(Path staged, Path path) throws IOException {
		try {
			Files.createLink(path, staged);
		}
		catch (FileAlreadyExistsException ex) {
			throw new IOException("Another process has just taken the path. Choose another.", ex);
		}
		catch (FileSystemException ex) {
			// Some file systems have no hard links.
			Files.move(staged, path);
		}
	}

	private static Object keyOf(Path path) throws IOException {
		return Objects
			.requireNonNull(Files.readAttributes(path, BasicFileAttributes.class, LinkOption.NOFOLLOW_LINKS).fileKey());
	}

	public Listener listener() {
		return this.listener;
	}

	/** Stops listening, and removes the file unless it has been replaced. */
	public void close() throws IOException {
		try {
			if (keyOf(this.path).equals(this.key)) {
				Files.delete(this.path);
			}
		}
		catch (NoSuchFileException ex) {
			// Somebody has removed it already.
		}
		finally {
			this.listener.close();
		}
	}

}
