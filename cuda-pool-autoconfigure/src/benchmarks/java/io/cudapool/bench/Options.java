package io.cudapool.bench;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

import org.springframework.util.Assert;

/**
 * The benchmarks' command line. A path that was not given is null.
 */
record Options(List<String> parts, Rounds rounds, Path logs, Path peers) {

	private static final List<String> PARTS = List.of("hit", "request", "blur", "logs", "busy");

	private static final List<String> NEED_LOGS = List.of("logs", "busy");

	static final String USAGE = "Usage: bench [LOG_FOLDER] [--rounds=N] [--peers=PROGRAM] [--only="
			+ String.join(",", PARTS) + "]";

	static Options parse(String... args) {
		Map<String, String> values = new HashMap<>();
		for (String arg : args) {
			String[] option = arg.startsWith("--") ? arg.split("=", 2) : new String[] { "LOG_FOLDER", arg };
			Assert.isTrue(!arg.startsWith("--") || arg.matches("--(rounds|peers|only)=.+"),
					arg + " is not an option with a value.");
			Assert.isNull(values.put(option[0], option[1]), option[0] + " is given twice.");
		}
		Path logs = path(values.get("LOG_FOLDER"));
		Assert.isTrue(logs == null || Files.isDirectory(logs), logs + " is not a folder.");
		String rounds = values.getOrDefault("--rounds", "3");
		Assert.isTrue(rounds.matches("[1-9][0-9]{0,2}"), "--rounds must be a number from 1 to 999.");
		return new Options(parts(values.get("--only"), logs != null), new Rounds(Integer.parseInt(rounds)), logs,
				path(values.get("--peers")));
	}

	private static List<String> parts(String only, boolean hasLogs) {
		if (only == null) {
			return PARTS.stream().filter((part) -> hasLogs || !NEED_LOGS.contains(part)).toList();
		}
		List<String> parts = List.of(only.split(",", -1));
		for (String part : parts) {
			Assert.isTrue(PARTS.contains(part), "There is no part '" + part + "'.");
			Assert.isTrue(hasLogs || !NEED_LOGS.contains(part), "The part " + part + " needs LOG_FOLDER.");
		}
		return parts;
	}

	private static Path path(String text) {
		return (text != null) ? Path.of(text) : null;
	}

}
