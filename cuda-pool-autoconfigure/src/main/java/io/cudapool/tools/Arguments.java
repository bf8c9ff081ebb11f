package io.cudapool.tools;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;

import io.cudapool.MemorySize;

/**
 * One command's words. An option's value follows an equals sign or a space, and whatever
 * is wrong is a {@link BadInputException}.
 */
final class Arguments {

	private final List<String> operands = new ArrayList<>();

	private final Map<String, String> given = new HashMap<>();

	Arguments(String command, List<String> words, List<String> operandNames, Set<String> options, Set<String> flags) {
		Deque<String> rest = new ArrayDeque<>(words);
		while (!rest.isEmpty()) {
			String word = rest.remove();
			if (!word.startsWith("-")) {
				this.operands.add(word);
				continue;
			}
			String[] parts = word.split("=", 2);
			String name = parts[0].replaceFirst("^--", "");
			if (!options.contains(name) && !flags.contains(name)) {
				throw new BadInputException(command + " has no option " + parts[0] + ". It has "
						+ Stream.concat(options.stream(), flags.stream())
							.sorted()
							.collect(Collectors.joining(", --", "--", ".")));
			}
			if (flags.contains(name) && parts.length > 1) {
				throw new BadInputException("--" + name + " takes no value. Write it alone, or leave it out.");
			}
			String value = flags.contains(name) ? "" : (parts.length > 1) ? parts[1] : takeValue(name, rest);
			if (this.given.put(name, value) != null) {
				throw new BadInputException("--" + name + " is given twice. Keep one.");
			}
		}
		String usage = " Write: " + (command + " " + String.join(" ", operandNames)).strip() + " [OPTIONS]";
		if (this.operands.size() < operandNames.size()) {
			throw new BadInputException(operandNames.get(this.operands.size()) + " is missing." + usage);
		}
		if (this.operands.size() > operandNames.size()) {
			throw new BadInputException("'" + this.operands.get(operandNames.size())
					+ "' is one argument too many. Put quotes around a value that has spaces." + usage);
		}
	}

	private static String takeValue(String name, Deque<String> rest) {
		if (rest.isEmpty() || rest.element().startsWith("--")) {
			throw new BadInputException("--" + name + " needs a value. Run help to see some.");
		}
		return rest.remove();
	}

	String operand(int index) {
		return this.operands.get(index);
	}

	boolean has(String name) {
		return this.given.containsKey(name);
	}

	<E extends Enum<E>> E choice(String name, E fallback) {
		String value = this.given.getOrDefault(name, fallback.name());
		List<E> choices = List.of(fallback.getDeclaringClass().getEnumConstants());
		return choices.stream()
			.filter((choice) -> choice.name().equalsIgnoreCase(value))
			.findFirst()
			.orElseThrow(() -> new BadInputException("--" + name + " cannot be '" + value + "'. Choose from "
					+ choices.stream()
						.map((choice) -> choice.name().toLowerCase(Locale.ROOT))
						.collect(Collectors.joining(", "))
					+ "."));
	}

	Optional<MemorySize> size(String name) {
		try {
			return Optional.ofNullable(this.given.get(name)).map(MemorySize::of);
		}
		catch (IllegalArgumentException ex) {
			throw new BadInputException("--" + name + ": " + ex.getMessage());
		}
	}

}
