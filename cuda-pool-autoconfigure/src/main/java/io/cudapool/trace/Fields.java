package io.cudapool.trace;

import java.util.ArrayList;
import java.util.List;

import org.jspecify.annotations.Nullable;

/**
 * Splits a line of CSV.
 */
final class Fields {

	private Fields() {
	}

	/**
	 * The fields, without their quotes and the spaces around them; or null if a quote is
	 * left open. With a space as the separator, a run of spaces is one.
	 */
	static @Nullable List<String> split(String line, char separator) {
		List<String> fields = new ArrayList<>();
		StringBuilder field = new StringBuilder();
		boolean quoted = false;
		for (int i = 0; i < line.length(); i++) {
			char next = line.charAt(i);
			if (quoted && line.startsWith("\"\"", i)) {
				field.append(line.charAt(i++));
			}
			else if (next == '"' && (quoted || field.isEmpty())) {
				quoted = !quoted;
			}
			else if (next == separator && !quoted) {
				if (separator != ' ' || !field.isEmpty()) {
					fields.add(take(field));
				}
			}
			else if (!field.isEmpty() || !isSpace(next)) {
				field.append(isSpace(next) ? ' ' : next);
			}
		}
		fields.add(take(field));
		return quoted ? null : fields;
	}

	/** A value for a message: short, and with nothing that a terminal would act on. */
	static String quote(String value) {
		String start = (value.length() > 40) ? value.substring(0, 40) + "..." : value;
		return "'" + start.replaceAll("[\\p{Cc}\\p{Cf}]", "?") + "'";
	}

	private static boolean isSpace(char character) {
		return (character < 0x80) ? character == ' ' || character == '\t'
				: Character.isSpaceChar(character) || character == '\u200B';
	}

	private static String take(StringBuilder field) {
		String value = field.toString().stripTrailing();
		field.setLength(0);
		return value;
	}

}
