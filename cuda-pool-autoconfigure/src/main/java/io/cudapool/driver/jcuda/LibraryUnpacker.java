package io.cudapool.driver.jcuda;

import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;

/**
 * Puts JCuda's library where JCuda looks for it. JCuda would write that file in place and
 * trust any file it finds there, and loading half a library crashes the JVM.
 *
 * <p>
 * Invariant: the file only ever appears whole, by a rename. A file lock makes JVMs take
 * turns, so that none replaces the copy that another is loading. Lock order: this class,
 * then the lock file.
 */
final class LibraryUnpacker {

	private LibraryUnpacker() {
	}

	/**
	 * Makes the target hold the library. An unwritable folder is no error, because JCuda
	 * may find its library on {@code java.library.path}.
	 * @throws IOException if the target holds something else and cannot be replaced
	 */
	static synchronized void unpack(byte[] library, Path target) throws IOException {
		if (holds(target, library)) {
			return;
		}
		try {
			Files.createDirectories(target.toAbsolutePath().getParent());
			replaceInTurn(library, target);
		}
		catch (IOException ex) {
			if (Files.exists(target) && !holds(target, library)) {
				throw ex;
			}
		}
	}

	private static void replaceInTurn(byte[] library, Path target) throws IOException {
		Path lockFile = target.resolveSibling(target.getFileName() + ".lock");
		try (FileChannel channel = FileChannel.open(lockFile, StandardOpenOption.CREATE, StandardOpenOption.WRITE,
				LinkOption.NOFOLLOW_LINKS)) {
			channel.lock();
			replace(library, target);
		}
		catch (IOException | OverlappingFileLockException ex) {
			// The lock belongs to another user or class loader. The rename is still safe.
			replace(library, target);
		}
	}

	private static void replace(byte[] library, Path target) throws IOException {
		if (holds(target, library)) {
			return;
		}
		Path partial = Files.createTempFile(target.toAbsolutePath().getParent(), "cuda-pool", ".partial");
		try {
			Files.write(partial, library);
			// JCuda uses the same name for every user.
			partial.toFile().setReadable(true, false);
			Files.move(partial, target, StandardCopyOption.ATOMIC_MOVE);
		}
		finally {
			Files.deleteIfExists(partial);
		}
	}

	private static boolean holds(Path file, byte[] library) {
		try {
			return Files.size(file) == library.length && Arrays.equals(Files.readAllBytes(file), library);
		}
		catch (IOException ex) {
			return false;
		}
	}

}
