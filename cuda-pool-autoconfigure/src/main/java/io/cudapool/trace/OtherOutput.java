package io.cudapool.trace;

import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;

/**
 * Tells a program's other output from what is left of an event. Skipping an event would
 * change the result, so a line in doubt is not other output.
 */
final class OtherOutput {

	static final List<String> ACTIONS = List.of("allocate", "free", "allocate failure");

	private static final Pattern HANDLE = Pattern.compile("0x\\p{XDigit}*|\\(nil\\)");

	private static final Pattern NUMBER = Pattern.compile("\\d+");

	private static final Pattern BARE_HANDLE = Pattern.compile("\\p{XDigit}+");

	private static final Pattern TIME = Pattern.compile("[\\d:.]*+|\\d\\d:\\d\\d.*");

	/** An action, a pointer and a size, whatever is between them. */
	private static final Pattern EVENT = Pattern.compile("(allocate|free)\\W++0x\\p{XDigit}++\\W++\\d");

	private final Header header;

	private final Pattern separators;

	OtherOutput(Header header) {
		this.header = header;
		this.separators = Pattern
			.compile((header.separator() == ' ') ? "[,;|\\s]+" : "[,;|]|" + Pattern.quote("" + header.separator()));
	}

	/** Whether a line that has no action in its place is plainly no event. */
	boolean includes(String line) {
		String text = line.toLowerCase(Locale.ROOT).replace("\"", "");
		// Zeros are a hole in the file, or events in another encoding.
		if (text.indexOf('\0') >= 0 || EVENT.matcher(text).find()) {
			return false;
		}
		List<String> fields = this.separators.splitAsStream((this.header.separator() == ' ') ? text.strip() : text)
			.map(String::strip)
			.toList();
		return !startsAsEvent(fields) && !hasValuesOfEvent(fields);
	}

	private boolean startsAsEvent(List<String> fields) {
		String first = field(fields, 0);
		if (this.header.column("action") == 0) {
			return !first.isEmpty() && ACTIONS.stream().anyMatch((action) -> action.startsWith(first));
		}
		return NUMBER.matcher(first).matches() && TIME.matcher(field(fields, 1)).matches();
	}

	private boolean hasValuesOfEvent(List<String> fields) {
		// Between spaces, a word or an address proves nothing: sentences have them too.
		boolean words = this.header.separator() == ' ' && fields.size() > this.header.names().size();
		if (!words
				&& (fields.stream().anyMatch(HANDLE.asMatchPredicate()) || (fields.stream().anyMatch(ACTIONS::contains)
						&& fields.stream().anyMatch(NUMBER.asMatchPredicate())))) {
			return true;
		}
		return fields.size() == this.header.names().size()
				&& BARE_HANDLE.matcher(field(fields, this.header.column("pointer"))).matches()
				&& NUMBER.matcher(field(fields, this.header.column("size"))).matches();
	}

	private static String field(List<String> fields, int index) {
		return (index < fields.size()) ? fields.get(index) : "";
	}

}
