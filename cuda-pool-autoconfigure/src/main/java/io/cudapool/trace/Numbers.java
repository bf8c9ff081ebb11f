package io.cudapool.trace;

import java.math.BigDecimal;
import java.util.HexFormat;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Reads one log's sizes, pointers and streams, also after a spreadsheet has rewritten
 * them. What has lost digits or has two meanings is an {@link IllegalArgumentException}.
 */
final class Numbers {

	private static final Pattern NULL = Pattern.compile("\\(nil\\)|nil|null|nullptr|0[.,]0+");

	private static final Pattern SCIENTIFIC = Pattern.compile("\\d(?:[.,](\\d{1,20}))?[eE]\\+?(\\d{1,2})");

	/** Digits, perhaps in groups, and perhaps with decimals that are all zero. */
	private static final Pattern FORMATTED = Pattern
		.compile("\\+?([1-9]\\d{0,2}([,. '\u2019_])(?:\\d{2,3}\\2){0,8}\\d{3}|\\d+)((?!\\2)[.,]0+)?");

	private static final Pattern AMBIGUOUS = Pattern.compile("\\+?([1-9]\\d{0,2})[.,]000");

	private static final String EXPORT = " Use the original file, or format the column as a number with no"
			+ " separators or decimals and save it again.";

	private boolean sawWhole;

	private boolean sawThreeDecimals;

	/** A pointer or a stream. Only equality matters, so decimal ones do no harm. */
	static long handle(String column, String text) {
		int start = text.regionMatches(true, 0, "0x", 0, 2) ? 2 : 0;
		boolean hexadecimal = text.length() > start && text.length() - start <= 16;
		for (int i = start; hexadecimal && i < text.length(); i++) {
			hexadecimal = HexFormat.isHexDigit(text.charAt(i));
		}
		if (hexadecimal) {
			return HexFormat.fromHexDigitsToLong(text, start, text.length());
		}
		if (NULL.matcher(text.toLowerCase(Locale.ROOT)).matches()) {
			return 0;
		}
		throw invalid(column, text, SCIENTIFIC.matcher(text).matches()
				? "was turned into a number by a spreadsheet. Use the original file, or import the column as text."
				: "is not hexadecimal. Write it as 0x7f3a00000000, and null as 0x0.");
	}

	long size(String text) {
		if (isDigits(text)) {
			this.sawWhole = true;
			return exact(text, text);
		}
		Matcher ambiguous = AMBIGUOUS.matcher(text);
		if (ambiguous.matches()) {
			// A column has one format, so the sizes before this one tell which it is.
			long units = Long.parseLong(ambiguous.group(1));
			if (this.sawWhole == this.sawThreeDecimals) {
				throw invalid("size", text, "could mean " + units + " or " + units * 1000 + " bytes." + EXPORT);
			}
			return this.sawWhole ? units * 1000 : units;
		}
		Matcher formatted = FORMATTED.matcher(text);
		if (formatted.matches()) {
			String decimals = formatted.group(3);
			this.sawWhole |= decimals == null;
			this.sawThreeDecimals |= decimals != null && decimals.length() == 4;
			return exact(text, formatted.group(1).replaceAll("\\D", ""));
		}
		Matcher scientific = SCIENTIFIC.matcher(text);
		if (scientific.matches()) {
			int decimals = (scientific.group(1) != null) ? scientific.group(1).length() : 0;
			if (decimals < Integer.parseInt(scientific.group(2))) {
				throw invalid("size", text, "may have lost its last digits in a spreadsheet." + EXPORT);
			}
			return exact(text, text.replace(',', '.'));
		}
		throw notWhole(text);
	}

	static boolean isDigits(String text) {
		for (int i = 0; i < text.length(); i++) {
			if (text.charAt(i) < '0' || text.charAt(i) > '9') {
				return false;
			}
		}
		return !text.isEmpty();
	}

	private static long exact(String text, String number) {
		try {
			return new BigDecimal(number).longValueExact();
		}
		catch (ArithmeticException ex) {
			throw notWhole(text);
		}
	}

	private static IllegalArgumentException notWhole(String text) {
		return invalid("size", text, "is not a possible number of bytes. Write a whole number such as 1048576.");
	}

	private static IllegalArgumentException invalid(String column, String text, String problem) {
		return new IllegalArgumentException(
				text.isEmpty() ? "The " + column + " is empty. Fill it in, or remove the row."
						: "The " + column + " " + Fields.quote(text) + " " + problem);
	}

}
