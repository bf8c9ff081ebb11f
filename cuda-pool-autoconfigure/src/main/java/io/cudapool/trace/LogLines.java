package io.cudapool.trace;

import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PushbackInputStream;
import java.io.Reader;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.Locale;
import java.util.Map;
import java.util.zip.GZIPInputStream;
import java.util.zip.ZipException;

import org.jspecify.annotations.Nullable;

/**
 * Turns a file's bytes into lines of bounded length, whatever its compression, encoding
 * and line ends.
 */
final class LogLines implements Closeable {

	/** Far more than an event needs, since other output can be a whole class path. */
	private static final int MAX_LENGTH = 1 << 20;

	private static final Map<String, String> OTHER_FORMATS = Map.of("504b0304", "a zip archive or a workbook",
			"d0cf11e0", "an Excel workbook", "28b52ffd", "compressed with zstd", "fd377a58", "compressed with xz",
			"425a6839", "compressed with bzip2");

	private final Reader reader;

	private final char[] buffer = new char[1 << 14];

	private final StringBuilder line = new StringBuilder();

	private int position;

	private int end;

	private boolean afterReturn;

	private long number;

	private LogLines(Reader reader) {
		this.reader = reader;
	}

	static LogLines of(InputStream source) throws IOException {
		try {
			PushbackInputStream in = new PushbackInputStream(source, 4);
			String magic = peek(in);
			if (magic.startsWith("1f8b")) {
				in = new PushbackInputStream(new GZIPInputStream(new NeverIdle(in), 1 << 14), 4);
				magic = peek(in);
			}
			if (magic.matches("800[2-5].*|28647030")) {
				throw new MalformedLogException("The file is a Python pickle, such as a snapshot for PyTorch's memory"
						+ " viewer. Give the log as CSV; a pool serves it at /actuator/cudapool/0/log.");
			}
			String format = OTHER_FORMATS.get(magic);
			if (format != null) {
				throw new MalformedLogException("The file is " + format + ". Give the log as CSV, plain or gzip.");
			}
			return new LogLines(new InputStreamReader(in, charsetOf(magic)));
		}
		catch (EOFException | ZipException ex) {
			throw damaged(ex);
		}
	}

	private static String peek(PushbackInputStream in) throws IOException {
		byte[] start = in.readNBytes(4);
		in.unread(start);
		return HexFormat.of().formatHex(start);
	}

	private static Charset charsetOf(String magic) {
		if (magic.equals("fffe0000") || magic.equals("0000feff")) {
			return Charset.forName("UTF-32");
		}
		if (magic.startsWith("fffe") || magic.matches("..00..00")) {
			return StandardCharsets.UTF_16LE;
		}
		// Whatever is read of a row is ASCII, so UTF-8 serves for one-byte encodings too.
		return (magic.startsWith("feff") || magic.matches("00..00..")) ? StandardCharsets.UTF_16BE
				: StandardCharsets.UTF_8;
	}

	private static MalformedLogException damaged(IOException cause) {
		return new MalformedLogException(
				"The gzip data is " + ((cause instanceof EOFException) ? "cut short" : "damaged")
						+ ". Copy the file again, or unpack what is left with gzip -dc and drop the last line.");
	}

	/** The number of the last line read, from 1. */
	long number() {
		return this.number;
	}

	/** The next line, without byte-order marks; or null at the end. */
	@Nullable String next() throws IOException {
		this.line.setLength(0);
		while (this.position < this.end || fill()) {
			char next = this.buffer[this.position++];
			boolean secondHalf = this.afterReturn && next == '\n';
			this.afterReturn = next == '\r';
			if (secondHalf || next == '\uFEFF') {
				continue;
			}
			if (next == '\n' || next == '\r') {
				return finish();
			}
			if (this.line.length() == MAX_LENGTH) {
				throw new MalformedLogException(this.number + 1, String.format(Locale.ROOT,
						"It is longer than %,d characters. A log has one event on each line.", MAX_LENGTH));
			}
			this.line.append(next);
		}
		return this.line.isEmpty() ? null : finish();
	}

	private String finish() {
		this.number++;
		return this.line.toString();
	}

	private boolean fill() throws IOException {
		try {
			this.position = 0;
			this.end = Math.max(0, this.reader.read(this.buffer));
			return this.end > 0;
		}
		catch (EOFException | ZipException ex) {
			throw damaged(ex);
		}
	}

	@Override
	public void close() throws IOException {
		this.reader.close();
	}

	/**
	 * Java 17 looks for a further gzip member only if bytes are available, and so would
	 * drop the rest of a pipe that is slow.
	 */
	private static final class NeverIdle extends PushbackInputStream {

		NeverIdle(InputStream in) {
			super(in);
		}

		@Override
		public int available() {
			return 1;
		}

	}

}
