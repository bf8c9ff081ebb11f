package io.cudapool.trace;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

import io.cudapool.heap.Block;

/**
 * Turns the rows of one log into steps. It keeps only the pointers that are live.
 */
final class LogParser {

	private static final int MAX_EVENT_LENGTH = 8192;

	private final LogLines lines;

	private final Header header;

	private final int needed;

	private final int action;

	private final int pointer;

	private final int size;

	private final int stream;

	private final int thread;

	private final OtherOutput otherOutput;

	private final AllocationLog.Builder log = AllocationLog.builder();

	private final Numbers numbers = new Numbers();

	private final Map<Long, Integer> live = new HashMap<>();

	private final LogStreams streams = new LogStreams(this.log);

	private long unknownFrees;

	private long firstUnknownFree;

	private long failures;

	private long otherLines;

	private String firstOtherLine = "";

	private String oddThread = "";

	LogParser(LogLines lines) throws IOException {
		this.lines = lines;
		this.header = Header.find(lines);
		this.needed = this.header.needed();
		this.action = this.header.column("action");
		this.pointer = this.header.column("pointer");
		this.size = this.header.column("size");
		this.stream = this.header.column("stream");
		this.thread = this.header.column("thread");
		this.otherOutput = new OtherOutput(this.header);
	}

	AllocationLog parse() throws IOException {
		for (String line = this.lines.next(); line != null; line = this.lines.next()) {
			try {
				readRow(line);
			}
			catch (IllegalArgumentException ex) {
				throw new MalformedLogException(this.lines.number(), String.valueOf(ex.getMessage()));
			}
		}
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

	private void readRow(String line) {
		// The second is the end-of-file mark that Windows' copy command appends.
		if (line.isBlank() || line.equals("\u001A")) {
			return;
		}
		List<String> row = Fields.split(line, this.header.separator());
		if (line.startsWith("#") && (row == null || row.size() != this.header.names().size() || this.action == 0)) {
			return;
		}
		if (row != null && row.stream().allMatch(String::isEmpty)) {
			return;
		}
		String action = (row != null && this.action < row.size()) ? row.get(this.action).toLowerCase(Locale.ROOT) : "";
		if (!OtherOutput.ACTIONS.contains(action) && skip(line)) {
			return;
		}
		if (line.length() > MAX_EVENT_LENGTH) {
			throw new IllegalArgumentException(String.format(Locale.ROOT,
					"It is longer than %,d characters. A log has one event on each line.", MAX_EVENT_LENGTH));
		}
		if (row == null) {
			throw new IllegalArgumentException("A quote is not closed. Keep each event on one line.");
		}
		int filled = row.size();
		while (row.get(filled - 1).isEmpty()) {
			filled--;
		}
		if (row.size() < this.needed || filled > this.header.names().size()) {
			throw new IllegalArgumentException("It has " + row.size() + ((row.size() == 1) ? " field" : " fields")
					+ " and the header has " + this.header.names().size() + "."
					+ ((row.size() < this.needed) ? " Remove the line if it is cut short or is no event."
							: " Put quotes around a value that contains the separator."));
		}
		switch (action) {
			case "allocate" -> allocate(row);
			case "free" -> free(row);
			case "allocate failure" -> this.failures++;
			default -> throw new IllegalArgumentException("The action " + Fields.quote(row.get(this.action))
					+ " is unknown. Write allocate, free or allocate failure.");
		}
	}

	/** Skips the line if it is the header again, or other output. */
	private boolean skip(String line) {
		Header again = Header.of(line, this.header.separator());
		if (again.equals(this.header)) {
			return true;
		}
		if (again.isComplete()) {
			throw new IllegalArgumentException("This header differs from the first. Replay each log by itself.");
		}
		if (!this.otherOutput.includes(line)) {
			return false;
		}
		if (this.otherLines++ == 0) {
			this.firstOtherLine = this.lines.number() + ": " + Fields.quote(line);
		}
		return true;
	}

	private void allocate(List<String> row) {
		long address = Numbers.handle("pointer", row.get(this.pointer));
		long bytes = this.numbers.size(row.get(this.size));
		long handle = Numbers.handle("stream", row.get(this.stream));
		if (address == 0) {
			if (bytes != 0) {
				throw new IllegalArgumentException(
						bytes + " bytes are allocated at null. If that failed, write 'allocate failure'.");
			}
			this.log.count();
		}
		else if (this.live.put(address, this.log.allocate(bytes, indexOf(handle, row))) != null) {
			throw new IllegalArgumentException("The pointer " + row.get(this.pointer)
					+ " is allocated again before it is freed. Give one process's rows, all of them, in their order.");
		}
	}

	private void free(List<String> row) {
		long address = Numbers.handle("pointer", row.get(this.pointer));
		long bytes = row.get(this.size).isEmpty() ? 0 : this.numbers.size(row.get(this.size));
		long handle = Numbers.handle("stream", row.get(this.stream));
		Integer id = this.live.remove(address);
		if (id == null) {
			this.log.count();
			if (address != 0 && this.unknownFrees++ == 0) {
				this.firstUnknownFree = this.lines.number();
			}
			return;
		}
		long allocated = this.log.sizeOf(id);
		if (bytes != 0 && Block.alignUp(bytes, Block.ALIGNMENT) != Block.alignUp(allocated, Block.ALIGNMENT)) {
			throw new IllegalArgumentException("The pointer " + row.get(this.pointer) + " is freed with " + bytes
					+ " bytes but was allocated with " + allocated
					+ ". Give one process's rows, all of them, in their order.");
		}
		this.log.free(id, indexOf(handle, row));
	}

	private int indexOf(long handle, List<String> row) {
		String name = (this.thread >= 0 && this.thread < row.size()) ? row.get(this.thread) : "";
		if (handle == LogStreams.PER_THREAD && this.thread >= 0 && !Numbers.isDigits(name)
				&& this.oddThread.isEmpty()) {
			this.oddThread = Fields.quote(name) + " on line " + this.lines.number();
		}
		return this.streams.indexOf(handle, name);
	}

}
