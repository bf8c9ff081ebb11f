package io.cudapool.trace;

import java.io.IOException;
import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;

/**
 * A log's header row: what separates the fields, and which column is which.
 *
 * @param separator what separates the fields
 * @param names the columns, in lower case and without decoration
 */
record Header(char separator, List<String> names) {

	static final String RMM = "Thread,Time,Action,Pointer,Size,Stream";

	private static final List<String> REQUIRED = List.of("action", "pointer", "size", "stream");

	private static final String SEPARATORS = ",;\t| ";

	/**
	 * A header that lacks at most one column has one of these words, and so has an event.
	 */
	private static final Pattern CANDIDATE = Pattern.compile("(?i)action|pointer|allocate");

	/** Reads up to the header, past any other text and any {@code sep=} line. */
	static Header find(LogLines lines) throws IOException {
		String separators = SEPARATORS;
		MalformedLogException nearest = null;
		boolean empty = true;
		for (String line = lines.next(); line != null; line = lines.next()) {
			empty &= line.isBlank();
			String bare = line.replace("\"", "");
			if (bare.length() > 4 && bare.regionMatches(true, 0, "sep=", 0, 4)) {
				separators = bare.charAt(4) + SEPARATORS;
			}
			if (!CANDIDATE.matcher(line).find()) {
				continue;
			}
			for (int i = 0; i < separators.length(); i++) {
				Header header = of(line, separators.charAt(i));
				List<String> missing = REQUIRED.stream().filter((name) -> !header.names.contains(name)).toList();
				if (header.separator == ' ' && header.names.size() > 6) {
					continue;
				}
				if (missing.isEmpty()) {
					header.requireDistinct(lines.number());
					return header;
				}
				if (missing.size() == 1 && nearest == null) {
					nearest = new MalformedLogException(lines.number(),
							"The header has no column '" + missing.get(0) + "'. It should be " + RMM + ".");
				}
				if (header.names.contains("allocate")
						&& header.names.stream().anyMatch((name) -> name.startsWith("0x"))) {
					throw (nearest != null) ? nearest : new MalformedLogException(lines.number(),
							"An event comes before any header. Put " + RMM + " above it.");
				}
			}
		}
		throw (nearest != null) ? nearest : new MalformedLogException(
				(empty ? "The file is empty." : "The file has no header.") + " A log starts with " + RMM + ".");
	}

	static Header of(String line, char separator) {
		List<String> fields = Fields.split(line, separator);
		return new Header(separator, (fields != null) ? fields.stream().map(Header::nameOf).toList() : List.of());
	}

	private static String nameOf(String field) {
		return field.toLowerCase(Locale.ROOT).replaceAll("[(\\[]b(ytes)?[)\\]]|[^a-z0-9]", "");
	}

	private void requireDistinct(long line) throws MalformedLogException {
		for (String name : REQUIRED) {
			if (this.names.indexOf(name) != this.names.lastIndexOf(name)) {
				throw new MalformedLogException(line, "Two columns are named '" + name + "'. Remove one.");
			}
		}
	}

	boolean isComplete() {
		return this.names.containsAll(REQUIRED);
	}

	int column(String name) {
		return this.names.indexOf(name);
	}

	/** How many fields a row needs to have all that is read of it. */
	int needed() {
		return REQUIRED.stream().mapToInt(this::column).max().orElseThrow() + 1;
	}

}
