package io.cudapool.bench;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/**
 * A Markdown table.
 */
final class Table {

	private final List<String> lines = new ArrayList<>();

	Table(String... headings) {
		row((Object[]) headings);
		this.lines.add("|" + "---|".repeat(headings.length));
	}

	static String format(String pattern, Object... values) {
		return String.format(Locale.ROOT, pattern, values).replace("NaN", "n/a");
	}

	/** Adds a row, and returns its line. */
	String row(Object... cells) {
		StringBuilder line = new StringBuilder("|");
		for (Object cell : cells) {
			line.append(' ').append(cell).append(" |");
		}
		this.lines.add(line.toString());
		return line.toString();
	}

	@Override
	public String toString() {
		return String.join("\n", this.lines) + "\n";
	}

}
