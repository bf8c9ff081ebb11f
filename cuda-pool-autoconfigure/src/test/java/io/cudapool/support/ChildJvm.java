package io.cudapool.support;

import java.io.BufferedReader;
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
		return run(command(main, arguments));
	}

	/** As {@link #run}, with options for the JVM. */
	public static String run(List<String> options, Class<?> main) throws IOException, InterruptedException {
		List<String> command = command(main);
		command.addAll(1, options);
		return run(command);
	}

	/** As {@link #run}, under {@code ulimit -v}. */
	public static String runInAddressSpace(long bytes, Class<?> main) throws IOException, InterruptedException {
		List<String> command = new ArrayList<>(
				List.of("/bin/sh", "-c", "ulimit -v " + bytes / 1024 + " && exec \"$@\"", "sh"));
		command.addAll(command(main));
		return run(command);
	}

	/** As {@link #run}, with an environment variable given as {@code NAME=value}. */
	public static String runWithVariable(String variable, Class<?> main) throws IOException, InterruptedException {
		List<String> command = command(main);
		command.addAll(0, List.of("/usr/bin/env", variable));
		return run(command);
	}

	/** Starts one that runs beside the test, which must end it. */
	public static Process start(Class<?> main, String... arguments) throws IOException {
		return new ProcessBuilder(command(main, arguments)).redirectErrorStream(true).start();
	}

	/** Waits for a line that starts with some text, and returns the rest of it. */
	public static String awaitLine(Process child, String prefix) {
		return Rig.get(Rig.inThread(() -> {
			BufferedReader output = child.inputReader();
			StringBuilder seen = new StringBuilder();
			for (String line = output.readLine(); line != null; line = output.readLine()) {
				if (line.startsWith(prefix)) {
					return line.substring(prefix.length());
				}
				seen.append(line).append('\n');
			}
			throw new AssertionError("The child ended before '" + prefix + "':\n" + seen);
		}));
	}

	private static List<String> command(Class<?> main, String... arguments) {
		List<String> command = new ArrayList<>(
				List.of(Path.of(System.getProperty("java.home"), "bin", "java").toString(), "-cp",
						System.getProperty("java.class.path"), main.getName()));
		command.addAll(List.of(arguments));
		return command;
	}

	private static String run(List<String> command) throws IOException, InterruptedException {
		Path output = Files.createTempFile("child", ".txt");
		Process child = new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(output.toFile()).start();
		try {
			boolean ended = child.waitFor(2, TimeUnit.MINUTES);
			if (!ended) {
				// The signal has a JVM print its threads' stacks.
				new ProcessBuilder("/bin/sh", "-c", "kill -QUIT " + child.pid()).start().waitFor();
				child.waitFor(5, TimeUnit.SECONDS);
			}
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
