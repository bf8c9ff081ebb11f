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

	private final LogLines lines;

	private final Header header;

	private final int needed;

	private final int action;

	private final int pointer;

	private final int size;

	private final int stream;

	private final AllocationLog.Builder log = AllocationLog.builder();

	private final Numbers numbers = new Numbers();

	private final Map<Long, Integer> live = new HashMap<>();

	private final Map<Long, Integer> streams = new HashMap<>();

	private long unknownFrees;

	private long firstUnknownFree;

	private long failures;

	LogParser(LogLines lines) throws IOException {
		this.lines = lines;
		this.header = Header.find(lines);
		this.needed = this.header.needed();
		this.action = this.header.column("action");
		this.pointer = this.header.column("pointer");
		this.size = this.header.column("size");
		this.stream = this.header.column("stream");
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
		List<String> warnings = new ArrayList<>();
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
		return this.log.build(warnings);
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
		if (row == null) {
			throw new IllegalArgumentException("A quote is not closed. Keep each event on one line.");
		}
		int filled = row.size();
		while (filled > 0 && row.get(filled - 1).isEmpty()) {
			filled--;
		}
		if (filled == 0) {
			return;
		}
		if (row.size() < this.needed || filled > this.header.names().size()) {
			throw new IllegalArgumentException("It has " + row.size() + ((row.size() == 1) ? " field" : " fields")
					+ " and the header has " + this.header.names().size() + "."
					+ ((row.size() < this.needed) ? " Remove the line if it is cut short or is no event."
							: " Put quotes around a value that contains the separator."));
		}
		switch (row.get(this.action).toLowerCase(Locale.ROOT)) {
			case "allocate" -> allocate(row);
			case "free" -> free(row);
			case "allocate failure" -> this.failures++;
			default -> requireRepeatedHeader(line, row.get(this.action));
		}
	}

	private void requireRepeatedHeader(String line, String action) {
		if (!Header.of(line, this.header.separator()).equals(this.header)) {
			throw new IllegalArgumentException(
					"The action " + Fields.quote(action) + " is unknown. Write allocate, free or allocate failure.");
		}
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
		else if (this.live.put(address, this.log.allocate(bytes, indexOf(handle))) != null) {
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
		this.log.free(id, indexOf(handle));
	}

	private int indexOf(long handle) {
		return this.streams.computeIfAbsent(handle, (first) -> this.streams.size());
	}

}
