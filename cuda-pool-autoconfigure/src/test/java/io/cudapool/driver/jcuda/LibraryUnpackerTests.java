package io.cudapool.driver.jcuda;

import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.FileTime;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIOException;

class LibraryUnpackerTests {

	private static final byte[] LIBRARY = { 1, 2, 3, 4 };

	@TempDir
	Path folder;

	@Test
	void replacesAHalfWrittenLibrary() throws IOException {
		Path target = Files.write(this.folder.resolve("lib.so"), new byte[] { 1, 2 });
		LibraryUnpacker.unpack(LIBRARY, target);
		assertThat(target).hasBinaryContent(LIBRARY);
		assertThat(this.folder).isDirectoryNotContaining("glob:**.partial");
	}

	@Test
	void leavesAWholeLibraryAlone() throws IOException {
		Path target = Files.write(this.folder.resolve("lib.so"), LIBRARY);
		Files.setLastModifiedTime(target, FileTime.fromMillis(0));
		LibraryUnpacker.unpack(LIBRARY, target);
		assertThat(Files.getLastModifiedTime(target).toMillis()).isZero();
	}

	@Test
	void unpacksWhileAnotherClassLoaderHoldsTheLock() throws IOException {
		try (FileChannel other = FileChannel.open(this.folder.resolve("lib.so.lock"), StandardOpenOption.CREATE,
				StandardOpenOption.WRITE)) {
			other.lock();
			LibraryUnpacker.unpack(LIBRARY, this.folder.resolve("lib.so"));
		}
		assertThat(this.folder.resolve("lib.so")).hasBinaryContent(LIBRARY);
	}

	@Test
	void refusesWhatItCannotReplace() throws IOException {
		Path target = Files.createDirectories(this.folder.resolve("lib.so/child")).getParent();
		assertThatIOException().isThrownBy(() -> LibraryUnpacker.unpack(LIBRARY, target));
	}

}
