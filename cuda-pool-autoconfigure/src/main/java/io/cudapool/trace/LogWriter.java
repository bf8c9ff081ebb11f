package io.cudapool.trace;

import java.io.IOException;
import java.io.Writer;
import java.time.Instant;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Locale;

/**
 * Writes a recording in the CSV format of RMM's logging adaptor, with times in UTC.
 */
final class LogWriter {

	private static final DateTimeFormatter TIME = DateTimeFormatter.ofPattern("HH:mm:ss.SSSSSS", Locale.ROOT)
		.withZone(ZoneOffset.UTC);

	private LogWriter() {
	}

	static void write(Recording recording, Writer out) throws IOException {
		out.write(Header.RMM + "\n");
		write(recording.prologue(), out);
		write(recording.events(), out);
		out.flush();
	}

	private static void write(List<Event> events, Writer out) throws IOException {
		for (Event event : events) {
			Event.Memory claim = event.claim();
			out.write(event.thread() + "," + TIME.format(Instant.EPOCH.plus(event.micros(), ChronoUnit.MICROS))
					+ (event.allocation() ? ",allocate,0x" : ",free,0x") + Long.toHexString(claim.address()) + ","
					+ claim.bytes() + ",0x" + Long.toHexString(claim.stream()) + "\n");
		}
	}

}
