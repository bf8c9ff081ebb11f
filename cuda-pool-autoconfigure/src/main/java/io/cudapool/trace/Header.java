package io.cudapool.trace;

import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;

import de.siegmar.fastcsv.reader.CsvReader;
import de.siegmar.fastcsv.reader.CsvReader.CsvReaderBuilder;
import de.siegmar.fastcsv.reader.CsvRecordHandler;
import de.siegmar.fastcsv.reader.FieldModifiers;
import org.jspecify.annotations.Nullable;

/**
 * A log's header row: what separates the fields, and which column is which.
 */
final class Header {

	static final String RMM = "Thread,Time,Action,Pointer,Size,Stream";

	private static final List<String> REQUIRED = List.of("action", "pointer", "size", "stream");

	/** The separator follows a column's name. Only one of these two can be the last. */
	private static final Pattern SEPARATOR = Pattern.compile("(?i)\\b(?:action|pointer)\"? *([\\t\\p{Punct}&&[^\"]])");

	private final CsvReaderBuilder csv;

	private final CsvRecordHandler fields = CsvRecordHandler
		.of((handler) -> handler.fieldModifier(FieldModifiers.STRIP).maxFields(Integer.MAX_VALUE));

	private final List<String> names;

	// Other programs' lines may have text after a quote, and no other option lets them be
	// skipped.
	@SuppressWarnings("removal")
	private Header(String line, String separator) {
		this.csv = CsvReader.builder().fieldSeparator(separator).allowExtraCharsAfterClosingQuote(true);
		this.names = split(line).stream().map((name) -> name.toLowerCase(Locale.ROOT).replaceAll("\\W", "")).toList();
	}

	/**
	 * The header that a line is, or null if it lacks two of the columns that are needed.
	 * @throws IllegalArgumentException if it lacks one, or has one twice
	 */
	static @Nullable Header of(String line) {
		Header header = SEPARATOR.matcher(line)
			.results()
			.map((match) -> match.group(1))
			.distinct()
			.map((separator) -> new Header(line, separator))
			.filter((candidate) -> REQUIRED.stream().filter(candidate::has).count() >= REQUIRED.size() - 1)
			.findFirst()
			.orElse(null);
		if (header == null) {
			return null;
		}
		for (String name : REQUIRED) {
			int count = Collections.frequency(header.names, name);
			if (count != 1) {
				throw new IllegalArgumentException("The header has " + ((count == 0) ? "no" : "more than one")
						+ " column '" + name + "'. It should be " + RMM + ".");
			}
		}
		return header;
	}

	/** The fields of a line that is not empty. */
	List<String> split(String line) {
		return this.csv.ofSingleCsvRecord(this.fields, line).getFields();
	}

	/** A row's value in a column; empty if the row or the header lacks it. */
	String value(List<String> row, String name) {
		int column = this.names.indexOf(name);
		return (column >= 0 && column < row.size()) ? row.get(column) : "";
	}

	boolean has(String name) {
		return this.names.contains(name);
	}

	/** Refuses a row whose values may be in the wrong columns. */
	void checkWidth(List<String> row) {
		if (row.stream().skip(this.names.size()).anyMatch((field) -> !field.isEmpty())) {
			throw new IllegalArgumentException("It has " + row.size() + " fields and the header has "
					+ this.names.size() + ". Put quotes around a value that contains the separator.");
		}
	}

}
