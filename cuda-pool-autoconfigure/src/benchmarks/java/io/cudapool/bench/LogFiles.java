package io.cudapool.bench;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.List;
import java.util.stream.Stream;
import java.util.zip.GZIPInputStream;

/**
 * The allocation logs of a folder, plain or gzipped.
 */
final class LogFiles {

	private LogFiles() {
	}

	static List<Path> in(Path folder) throws IOException {
		try (Stream<Path> files = Files.list(folder)) {
			List<Path> logs = files.filter((file) -> file.toString().matches(".*\\.csv(\\.gz)?")).sorted().toList();
			if (logs.isEmpty()) {
				throw new IOException(folder + " has no .csv or .csv.gz file.");
			}
			return logs;
		}
	}

	static String nameOf(Path file) {
		return file.getFileName().toString().replaceAll("\\.csv(\\.gz)?$", "");
	}

	/** The file as plain text, which the peers need. */
	static Path unzip(Path file, Path scratch) throws IOException {
		if (!file.toString().endsWith(".gz")) {
			return file;
		}
		Path plain = scratch.resolve(nameOf(file) + ".csv");
		try (InputStream in = new GZIPInputStream(Files.newInputStream(file))) {
			Files.copy(in, plain, StandardCopyOption.REPLACE_EXISTING);
		}
		return plain;
	}

}
