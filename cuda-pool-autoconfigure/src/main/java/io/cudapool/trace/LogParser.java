package io.cudapool.trace;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Pattern;

import de.siegmar.fastcsv.reader.CsvParseException;
import de.siegmar.fastcsv.reader.CsvReader;
import de.siegmar.fastcsv.reader.CsvRecord;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

import static io.cudapool.trace.MalformedLogException.quote;

/**
 * Turns the lines of one log into steps. It keeps only the pointers that are live.
 * <p>
 * A line is a header, an event, or other output of the program that wrote the log. Each
 * is split into fields by itself, so that a stray quote cannot swallow the next ones.
 */
final class LogParser {

	/** Far more than an event needs, since other output can be a whole class path. */
	private static final int MAX_LINE_LENGTH = 1 << 20;

	/** An action, a pointer and a size, whatever is between them. */
	private static final Pattern EVENT = Pattern.compile("(?i)(allocate|free)\\W++0x\\p{XDigit}++\\W++\\d");

	private static final Pattern POINTER = Pattern.compile("0x\\p{XDigit}*");

	private static final String FORMAT = "A log is CSV under the header " + Header.RMM
			+ ", in UTF-8 or with a byte-order mark, and not a workbook, an archive or a snapshot."
			+ " The name of a gzipped one must end in .gz.";

	private final AllocationLog.Builder log = AllocationLog.builder();

	private final Numbers numbers = new Numbers();

	private final Map<Long, Integer> live = new HashMap<>();

	private final LogStreams streams = new LogStreams(this.log);

	private @Nullable Header header;

	/** What to say if no header comes. */
	private String noHeader = FORMAT;

	private long line;

	private long unknownFrees;

	private long firstUnknownFree;

	private long failures;

	private long otherLines;

	private String firstOtherLine = "";

	private String oddThread = "";

	AllocationLog parse(InputStream in) throws IOException {
		// No text has these two characters, so each record is one whole line.
		try (CsvReader<CsvRecord> lines = CsvReader.builder()
			.detectBomHeader(true)
			.fieldSeparator('\uFFFF')
			.quoteCharacter('\uFFFE')
			.maxBufferSize(MAX_LINE_LENGTH)
			.ofCsvRecord(in)) {
			for (CsvRecord next : lines) {
				this.line = next.getStartingLineNumber();
				read(next.getField(0));
			}
		}
		catch (IllegalArgumentException ex) {
			throw new MalformedLogException(this.line, String.valueOf(ex.getMessage()));
		}
		catch (CsvParseException ex) {
			throw new MalformedLogException("What follows line " + this.line + " is not lines of text. " + FORMAT);
		}
		catch (UncheckedIOException ex) {
			throw ex.getCause();
		}
		if (this.header == null) {
			throw new MalformedLogException(
					((this.line == 0) ? "The file is empty. " : "The file has no usable header. ") + this.noHeader);
		}
		this.numbers.requireOneMeaning();
		return this.log.build(warnings());
	}

	private List<String> warnings() {
		List<String> warnings = new ArrayList<>();
		if (this.otherLines > 0) {
			warnings.add("Skipped " + this.otherLines
					+ ((this.otherLines == 1) ? " line that is no event," : " lines that are no events, the first")
					+ " on line " + this.firstOtherLine + ".");
		}
		if (this.unknownFrees > 0) {
			warnings.add("Skipped " + this.unknownFrees
					+ ((this.unknownFrees == 1) ? " free of an unknown pointer,"
							: " frees of unknown pointers, the first")
					+ " on line " + this.firstUnknownFree
					+ ". The log seems to start mid-run, so the program needed more memory than it shows.");
		}
		if (this.failures > 0) {
			warnings.add("Skipped " + this.failures + " 'allocate failure' " + ((this.failures == 1) ? "row" : "rows")
					+ ". The program wanted more memory than the log shows.");
		}
		if (this.streams.shared()) {
			warnings.add(String.format(Locale.ROOT, "The threads share one default stream (0x2), since one for each"
					+ " would make more than %,d streams.", AllocationLog.MAX_STREAMS));
		}
		else if (!this.oddThread.isEmpty()) {
			warnings.add("The thread " + this.oddThread + " is not a whole number. Each different text counts as a"
					+ " thread with a default stream of its own, so check the Thread column.");
		}
		return warnings;
	}

	private void read(String text) {
		Header columns = this.header;
		if (columns == null) {
			readAboveHeader(text);
			return;
		}
		List<String> row = columns.split(text);
		switch (columns.value(row, "action").toLowerCase(Locale.ROOT)) {
			case "allocate" -> readEvent(columns, row, true);
			case "free" -> readEvent(columns, row, false);
			case "allocate failure" -> this.failures++;
			default -> {
				if (!row.stream().allMatch(String::isEmpty) && !readHeader(text)) {
					skip(text, row);
				}
			}
		}
	}

	private void readAboveHeader(String text) {
		if (EVENT.matcher(text).find()) {
			throw new IllegalArgumentException("An event comes before any usable header. " + this.noHeader);
		}
		try {
			readHeader(text);
		}
		catch (IllegalArgumentException ex) {
			// It may be a title, with the header still to come.
			this.noHeader = String.valueOf(ex.getMessage());
		}
	}

	private boolean readHeader(String text) {
		Header found = Header.of(text);
		if (found != null) {
			this.header = found;
		}
		return found != null;
	}

	/** Skipping an event would change the result, so a line in doubt is refused. */
	private void skip(String text, List<String> row) {
		// The JVM prints its heap's addresses in brackets.
		boolean hasPointer = row.stream()
			.takeWhile((field) -> !field.contains("[0x"))
			.anyMatch(POINTER.asMatchPredicate());
		// A zero is a hole in the file, or text in a second encoding.
		if (Numbers.WHOLE.matcher(row.get(0)).matches() || hasPointer || EVENT.matcher(text).find()
				|| text.contains("\0")) {
			throw new IllegalArgumentException(quote(text) + " looks like an event, but its Action is not allocate,"
					+ " free or allocate failure. Repair the line, or remove it.");
		}
		if (this.otherLines++ == 0) {
			this.firstOtherLine = this.line + ": " + quote(text);
		}
	}

	private void readEvent(Header columns, List<String> row, boolean allocation) {
		columns.checkWidth(row);
		long address = Numbers.handle("pointer", columns.value(row, "pointer"));
		String size = columns.value(row, "size");
		long bytes = (size.isEmpty() && !allocation) ? 0 : this.numbers.size(size);
		long stream = Numbers.handle("stream", columns.value(row, "stream"));
		String thread = columns.value(row, "thread");
		if (stream == LogStreams.PER_THREAD && columns.has("thread") && this.oddThread.isEmpty()
				&& !Numbers.WHOLE.matcher(thread).matches()) {
			this.oddThread = quote(thread) + " on line " + this.line;
		}
		if (allocation) {
			allocate(address, bytes, stream, thread);
		}
		else {
			free(address, bytes, stream, thread);
		}
	}

	private void allocate(long address, long bytes, long stream, String thread) {
		if (address == 0) {
			if (bytes != 0) {
				throw new IllegalArgumentException(
						bytes + " bytes are allocated at null. If that failed, write 'allocate failure'.");
			}
			this.log.count();
		}
		else if (this.live.put(address, this.log.allocate(bytes, this.streams.indexOf(stream, thread))) != null) {
			throw outOfStep(address, "is allocated again before it is freed");
		}
	}

	private void free(long address, long bytes, long stream, String thread) {
		Integer id = this.live.remove(address);
		if (id == null) {
			this.log.count();
			if (address != 0 && this.unknownFrees++ == 0) {
				this.firstUnknownFree = this.line;
			}
			return;
		}
		long allocated = this.log.sizeOf(id);
		if (bytes != 0 && Block.alignUp(bytes, Block.ALIGNMENT) != Block.alignUp(allocated, Block.ALIGNMENT)) {
			throw outOfStep(address, "is freed with " + bytes + " bytes but was allocated with " + allocated);
		}
		this.log.free(id, this.streams.indexOf(stream, thread));
	}

	private static IllegalArgumentException outOfStep(long address, String problem) {
		return new IllegalArgumentException("The pointer 0x" + Long.toHexString(address) + " " + problem
				+ ". Give one process's rows, all of them, in their order.");
	}

}
