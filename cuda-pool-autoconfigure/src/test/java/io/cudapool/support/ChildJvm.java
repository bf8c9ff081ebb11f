package io.cudapool.support;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Runs a main class in a JVM of its own, for what would ruin this one's CUDA context.
 */
public final class ChildJvm {

	private ChildJvm() {
	}

	/** Answers what it printed, and fails unless it ends well within two minutes. */
	public static String run(Class<?> main, String... arguments) throws IOException, InterruptedException {
		List<String> command = new ArrayList<>(
				List.of(Path.of(System.getProperty("java.home"), "bin", "java").toString(), "-cp",
						System.getProperty("java.class.path"), main.getName()));
		command.addAll(List.of(arguments));
		Path output = Files.createTempFile("child", ".txt");
		Process child = new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(output.toFile()).start();
		try {
			boolean ended = child.waitFor(2, TimeUnit.MINUTES);
			String printed = Files.readString(output);
			assertThat(ended && child.exitValue() == 0).as("a good end, after printing:%n%s", printed).isTrue();
			return printed;
		}
		finally {
			child.destroyForcibly();
			Files.delete(output);
		}
	}

}
