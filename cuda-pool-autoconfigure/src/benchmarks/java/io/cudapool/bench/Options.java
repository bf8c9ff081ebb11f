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
record Options(List<String> parts, Rounds rounds, Path logs, Path peers, Path plot) {

	private static final List<String> PARTS = List.of("launch", "request", "wait", "big", "copy", "busy", "hit", "pair",
			"logs", "fit", "generated", "threads", "queue", "listing", "pinned", "spill", "blur");

	private static final List<String> NEED_LOGS = List.of("busy", "logs", "fit");

	static final String USAGE = "Usage: bench [LOG_FOLDER] [--rounds=N] [--peers=PROGRAM] [--plot=FILE.svg] [--only="
			+ String.join(",", PARTS) + "]";

	static Options parse(String... args) {
		Map<String, String> values = new HashMap<>();
		for (String arg : args) {
			String[] option = arg.startsWith("--") ? arg.split("=", 2) : new String[] { "LOG_FOLDER", arg };
			Assert.isTrue(!arg.startsWith("--") || arg.matches("--(rounds|peers|plot|only)=.+"),
					arg + " is not an option with a value.");
			Assert.isNull(values.put(option[0], option[1]), option[0] + " is given twice.");
		}
		Path logs = path(values.get("LOG_FOLDER"));
		Assert.isTrue(logs == null || Files.isDirectory(logs), logs + " is not a folder.");
		String rounds = values.getOrDefault("--rounds", "3");
		Assert.isTrue(rounds.matches("[1-9][0-9]{0,2}"), "--rounds must be a number from 1 to 999.");
		return new Options(parts(values.get("--only"), logs != null), new Rounds(Integer.parseInt(rounds)), logs,
				path(values.get("--peers")), path(values.get("--plot")));
	}

	private static List<String> parts(String only, boolean hasLogs) {
		if (only == null) {
			return PARTS.stream()
				.filter((part) -> !part.equals("hit") && (hasLogs || !NEED_LOGS.contains(part)))
				.toList();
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
