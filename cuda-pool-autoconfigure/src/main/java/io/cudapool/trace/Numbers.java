package io.cudapool.trace;

import java.util.regex.Matcher;
import java.util.regex.Pattern;

import org.jspecify.annotations.Nullable;

import static io.cudapool.trace.MalformedLogException.quote;

/**
 * Reads one log's sizes, pointers and streams. What is none of those, or may have lost
 * digits, is an {@link IllegalArgumentException}.
 */
final class Numbers {

	static final Pattern WHOLE = Pattern.compile("\\d+");

	private static final Pattern HANDLE = Pattern.compile("(?i)(?:0x)?(\\p{XDigit}{1,16})|\\(nil\\)");

	/**
	 * Digits, perhaps in threes, and perhaps with a spreadsheet's {@code .00}. A code
	 * page's space or apostrophe is read as the replacement character.
	 */
	private static final Pattern SIZE = Pattern
		.compile("(\\d{1,18}|[1-9]\\d{0,2}([,.'\u2019\uFFFD\\h])(?:\\d{3}\\2){0,4}\\d{3})(?:[.,]00?)?");

	private static final Pattern NOT_A_DIGIT = Pattern.compile("\\D");

	private @Nullable String unclear;

	private boolean sawClear;

	/** A pointer or a stream. Only equality matters, so decimal ones do no harm. */
	static long handle(String column, String text) {
		String digits = match(HANDLE, column, text, "hexadecimal, such as 0x7f3a00000000").group(1);
		return (digits != null) ? Long.parseUnsignedLong(digits, 16) : 0;
	}

	long size(String text) {
		String digits = match(SIZE, "size", text, "a whole number of bytes, such as 1048576").group(1);
		if (text.endsWith(".000") || text.endsWith(",000")) {
			this.unclear = text;
		}
		else {
			this.sawClear = true;
		}
		return Long.parseLong(NOT_A_DIGIT.matcher(digits).replaceAll(""));
	}

	/** Refuses a log whose sizes could all be small ones with three decimals. */
	void requireOneMeaning() throws MalformedLogException {
		if (this.unclear != null && !this.sawClear) {
			throw new MalformedLogException("Every size ends as " + quote(this.unclear)
					+ " does, which could be thousands or decimals. Save the sizes as plain digits.");
		}
	}

	private static Matcher match(Pattern form, String column, String text, String expected) {
		Matcher matcher = form.matcher(text);
		if (matcher.matches()) {
			return matcher;
		}
		throw new IllegalArgumentException(text.isEmpty()
				? "The " + column + " is missing. Complete the line, or remove it."
				: "The " + column + " " + quote(text) + " is not " + expected
						+ ". If a spreadsheet rewrote it, use the original file, or import the column as text.");
	}

}
