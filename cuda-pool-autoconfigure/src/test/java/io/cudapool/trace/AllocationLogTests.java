package io.cudapool.trace;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import java.util.zip.GZIPOutputStream;

import org.assertj.core.api.ThrowableAssertAlternative;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIOException;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.junit.jupiter.api.Named.named;

class AllocationLogTests {

	private static final String HEADER = "Thread,Time,Action,Pointer,Size,Stream\n";

	private static final String LOG = HEADER + """
			1,00:00:00.000001,allocate,0x7f0a00,512,0x0
			2,00:00:00.000002,allocate,0x7f0b00,5000000000,0x5a
			1,00:00:00.000003,free,0x7f0a00,512,0x0
			2,00:00:00.000004,allocate,0x7f0a00,16000,0x5a
			1,00:00:00.000005,free,0x7f0b00,5000000000,0x0
			""";

	static Stream<Named<String>> spellings() {
		return Stream.of(named("clean", LOG), named("CRLF", LOG.replace("\n", "\r\n")),
				named("CR", LOG.replace('\n', '\r')), named("no last line end", LOG.strip()),
				named("semicolons, decimal commas", LOG.replace(',', ';').replace('.', ',')),
				named("tabs", LOG.replace(',', '\t')), named("bars", LOG.replace(',', '|')),
				named("quotes", LOG.replaceAll("[^,\n]+", "\"$0\"")),
				named("spaces", LOG.replaceAll("[^,\n]+", "  $0 ")),
				named("blank rows", LOG.replace("\n", "\n\n  \n,,,,,\n")),
				named("trailing separators", LOG.replace("\n", ",,\n")), named("upper case", LOG.toUpperCase()),
				named("column order", LOG.replaceAll("(?m)^(.*?,.*?),(.*?),(.*?),(.*?),(.*)$", "$5,$4,$1,$3,$2")),
				named("an index column", LOG.replaceAll("(?m)^(?=\\d)", "7,").replace("Thread", ",Thread")),
				named("a title",
						"Tuesday's \"big run\n" + "Every action by pointer size and stream of the run\n" + LOG),
				named("sep line", "sep=~\n" + LOG.replace(',', '~')),
				named("two files joined", LOG.replace("\n1,00:00:00.000003", "\n\uFEFF" + HEADER + "1,0")),
				named("a second header in another order",
						LOG.replace("1,00:00:00.000005,free,0x7f0b00,5000000000,0x0",
								"Size;Stream;Action;Pointer\n5000000000;0x0;free;0x7f0b00")),
				named("PowerShell's Export-Csv",
						"#TYPE System.Management.Automation.PSCustomObject\r\n"
								+ LOG.replaceAll("[^,\n]+", "\"$0\"").replace("\n", "\r\n")),
				named("a column of notes", LOG.replaceAll("(?m)^(?=.)", "\"Notes; \"\"mine\"\", mostly\",")),
				named("a column whose name starts like another's",
						LOG.replaceAll("(?m)^(?=\\d)", "7,").replace("Thread", "Pointer (decimal),Thread")),
				named("a title that names columns", "Log by action, pointer, size, stream\n" + LOG),
				named("nulls", LOG.replaceFirst("0x0\n", "(nil)\n").replaceFirst("0x0\n", "0\n")),
				named("bare hexadecimal", LOG.replace("0x", "")),
				named("thousands", LOG.replace("5000000000", "\"5,000,000,000\"").replace("16000", "\"16,000\"")),
				named("European thousands", LOG.replace("5000000000", "5.000.000.000").replace("16000", "16.000")),
				named("decimals", LOG.replaceAll(",(\\d+),0x", ",$1.00,0x")));
	}

	@ParameterizedTest
	@MethodSource("spellings")
	void readsTheSameHoweverItIsSpelt(String text) throws IOException {
		assertIsTheLog(read(text));
	}

	@ParameterizedTest
	@ValueSource(strings = { "UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE" })
	void readsEveryUnicodeEncodingPlainOrGzipped(String charset) throws IOException {
		byte[] bytes = ("\uFEFF" + LOG).getBytes(Charset.forName(charset));
		assertIsTheLog(read(bytes));
		assertIsTheLog(readGzip(gzip(bytes)));
	}

	@ParameterizedTest
	@ValueSource(strings = { "16000", "16\u00a0000", "16\u2019000" })
	void readsWhatASpreadsheetSavesInAWindowsCodePage(String size) throws IOException {
		assertIsTheLog(read(("Gr\u00f6\u00dfen im M\u00e4rz;;;;;\r\n" + LOG.replace(',', ';').replace("16000", size))
			.getBytes(Charset.forName("windows-1252"))));
	}

	@Test
	void readsEveryMemberOfAGzipFile(@TempDir Path folder) throws IOException {
		byte[] bytes = LOG.getBytes(StandardCharsets.UTF_8);
		Path file = Files.write(folder.resolve("log.csv.gz"), gzip(Arrays.copyOf(bytes, 99)));
		Files.write(file, gzip(Arrays.copyOfRange(bytes, 99, bytes.length)), StandardOpenOption.APPEND);
		assertIsTheLog(AllocationLog.read(file));
	}

	private static void assertIsTheLog(AllocationLog log) {
		assertThat(log.stepSizes).containsExactly(512, 5_000_000_000L, AllocationLog.FREE, 16_000,
				AllocationLog.FREE_ELSEWHERE);
		assertThat(log.stepSlots).containsExactly(0, 1, 0, 0, 1);
		assertThat(log.stepStreams).containsExactly('\0', '\1', '\0', '\1', '\0');
		assertThat(log.events()).isEqualTo(5);
		assertThat(log.streams()).isEqualTo(2);
		assertThat(log.peakLiveBytes()).isEqualTo(5_000_016_000L);
		assertThat(log.warnings()).isEmpty();
	}

	@Test
	void skipsNullsFailuresAndUnknownFrees() throws IOException {
		AllocationLog log = read(HEADER + """
				1,0,allocate,(nil),0,0
				1,0,allocate,0x0,0,0
				1,0,free,0,0,0
				1,0,free,0xa,8,0
				1,0,allocate failure,(nil),999,0
				1,0,allocate,0xb,8,0
				1,0,free,0xc,8,0
				""");
		assertThat(log.events()).isEqualTo(6);
		assertThat(log.stepSizes).containsExactly(8);
		assertThat(log.warnings()).satisfiesExactly((first) -> assertThat(first).contains("2 frees", "line 5"),
				(second) -> assertThat(second).contains("1 'allocate failure'"));
	}

	@ParameterizedTest
	@CsvSource(delimiter = '|', quoteCharacter = '`', textBlock = """
			1,0,allocate,0xb,1.23457E+11,0           | If a spreadsheet rewrote it
			1,0,allocate,1.40544E+14,8,0             | import the column as text
			1,0,allocate,0xb,8,1.2E+14               | import the column as text
			1,0,allocate,0xb,1.5,0                   | '1.5' is not a whole number
			1,0,allocate,0xb,1024.000,0              | '1024.000' is not a whole number
			1,0,allocate,0xb,"1,024.000",0           | '1,024.000' is not a whole number
			1,0,allocate,0xb,-8,0                    | '-8' is not a whole number
			1,0,allocate,0xb,99999999999999999999,0  | not a whole number
			1,0,allocate,0xb,,0                      | The size is missing
			1,0,allocate,0xb,1,024,0                 | 7 fields and the header has 6
			1,0,allocate,0xb,10                      | The stream is missing
			1,0,free,0xb                             | The stream is missing
			1,0,allocate,0xg,8,0                     | not hexadecimal
			1,0,allocate,0x10000000000000000,8,0     | not hexadecimal
			1,0,allocate,0x0,8,0                     | allocated at null
			1,0,allocate,0xa,8,0                     | allocated again
			1,0,free,0xa,4096,0                      | allocated with 8
			17                                       | looks like an event
			1,10:00:0                                | looks like an event
			1,10:00:03.1,allo                        | looks like an event
			1,10:00:03.1,fr26/01/05 INFO Task: done  | looks like an event
			ee,0xa,8,0                               | looks like an event
			576,0x2                                  | looks like an event
			10:00:03,120 INFO 1,0,free,0xa,8,0       | looks like an event
			1,0,free,0xa,8,0x2INFO Task: done        | not hexadecimal
			1;0;free;0xa;8;0                         | looks like an event
			1 0 free 0xa 8 0                         | looks like an event
			x\0\0\0x                                 | looks like an event
			Action,Pointer,Bytes,Stream              | no column 'size'
			1,0,"free,0xa,8,0                        | looks like an event
			1,0,fr\033ee,0xa,8,0                     | '1,0,fr ee,0xa,8,0' looks like
			""")
	void namesTheLineAndTheCause(String row, String cause) {
		assertRefused((HEADER + "1,0,allocate,0xa,8,0\r\n\n" + row).getBytes(StandardCharsets.UTF_8))
			.withMessageStartingWith("Line 4: ")
			.withMessageContaining(cause);
	}

	@ParameterizedTest
	@ValueSource(strings = { "25/03/09 08:15:00 INFO Executor: Running task 3.0 in stage 1.0 (TID 7)",
			"2025-03-09 08:15:00,120 INFO Store: kept block 4 (size 8.0 KiB, free 2.1 GiB)",
			"WARN Spill: could not allocate 0x4000 bytes for Buffer{address=0x7f00, length=8}",
			"INFO Plan: columns a, b, c, d, e, f, g", "INFO Job: name \"unclosed", "\"unclosed",
			"\tat org.example.Task.run(Task.java:41)", "[Stage 2:====>      (3 + 1) / 8]", "12 tasks are left",
			"# a comment", "\"quoted\" and more", "INFO Pool: last action: none, pointer: unset",
			"  eden space 262144K, 3% used [0x00000000eab00000,0x00000000eb300000,0x00000000fab00000)" })
	void skipsAndCountsOtherOutputWhereverItIs(String line) throws IOException {
		for (String separator : List.of(",", ";", "\t")) {
			AllocationLog log = read(line + "\n" + LOG.replace(",", separator).replace("\n", "\n" + line + "\n"));
			assertThat(log).usingRecursiveComparison().ignoringFields("warnings").isEqualTo(read(LOG));
			assertThat(log.warnings()).singleElement().asString().contains("Skipped 6 lines", "on line 3");
		}
	}

	@Test
	void readsPastALongStartAndLongLinesOfOtherOutput() throws IOException {
		String classPath = "INFO Class path: " + "/opt/jars/a.jar:".repeat(5000) + "\n";
		AllocationLog log = read("INFO Worker: starting\n".repeat(1000) + classPath + LOG + classPath);
		assertThat(log.events()).isEqualTo(5);
		assertThat(log.warnings()).singleElement().asString().contains("Skipped 1 line", "on line 1008");
	}

	@Test
	void givesEachThreadItsOwnDefaultStream() throws IOException {
		String text = HEADER + """
				7,0,allocate,0xa,8,0x2
				8,0,allocate,0xb,8,0x2
				7,0,allocate,0xc,8,0x1
				8,0,free,0xc,8,0x1
				8,0,free,0xb,8,0x2
				8,0,free,0xa,8,0x2
				""";
		AllocationLog log = read(text);
		assertThat(log.stepStreams).containsExactly('\0', '\1', '\2', '\2', '\1', '\1');
		assertThat(log.stepSizes).endsWith(AllocationLog.FREE, AllocationLog.FREE, AllocationLog.FREE_ELSEWHERE);
		assertThat(read(withoutThreads(text)).stepStreams).containsExactly('\0', '\0', '\1', '\1', '\0', '\0');
	}

	@ParameterizedTest
	@CsvSource({ "4097, 0, 1", "4096, 1, 2", "4000, 200, 201", "2, 4095, 4096" })
	void threadsShareTheDefaultStreamPastTheCap(int threads, int others, int streams) throws IOException {
		StringBuilder text = new StringBuilder(HEADER);
		for (int i = 0; i < threads; i++) {
			text.append(i + ",0,allocate,0xa,8,0x2\n" + (i + 1) % threads + ",0,free,0xa,8,0x2\n");
		}
		for (int i = 0; i < others; i++) {
			text.append("0,0,allocate,0xa,8,0xf" + i + "\n1,0,free,0xa,8,0x2\n");
		}
		AllocationLog log = read(text.toString());
		assertThat(log.streams()).isEqualTo(streams);
		assertThat(log).usingRecursiveComparison()
			.ignoringFields("warnings")
			.isEqualTo(read(withoutThreads(text.toString())));
		assertThat(log.warnings()).singleElement().asString().contains("share one default stream");
	}

	@ParameterizedTest
	@ValueSource(strings = { "", "#N/A", "1.40544E+14", "[Stage 1:>]7" })
	void warnsOfADoubtfulThreadOnlyWhereItChoosesTheStream(String thread) throws IOException {
		assertThat(read(HEADER + thread + ",0,allocate,0xa,8,0x1").warnings()).isEmpty();
		assertThat(read(HEADER + thread + ",0,allocate,0xa,8,0x2").warnings()).singleElement()
			.asString()
			.contains("'" + thread + "' on line 2");
	}

	private static String withoutThreads(String text) {
		return text.replaceAll("(?m)^\\w+,", "");
	}

	@Test
	void saysWhatALogIsWhenGivenSomethingElse() throws IOException {
		byte[] noise = new byte[100_000];
		new Random(1).nextBytes(noise);
		for (byte[] bytes : List.of(new ViewerPickler().dumps(Map.of("segments", List.of())), noise,
				LOG.getBytes(StandardCharsets.UTF_16LE), gzip(LOG.getBytes(StandardCharsets.UTF_8)))) {
			assertRefused(bytes).withMessageContainingAll("byte-order mark", "workbook", "snapshot", ".gz");
		}
	}

	@Test
	void refusesSizesThatCouldAllBeThousandsOrDecimals() throws IOException {
		String text = HEADER + "1,0,allocate,0xb,4.000,0\n";
		assertThat(read(text + "1,0,allocate,0xa,1.024,0\n").stepSizes).containsExactly(4000, 1024);
		assertRefused(text.getBytes(StandardCharsets.UTF_8)).withMessageContaining("thousands or decimals");
	}

	@ParameterizedTest
	@CsvSource(delimiter = '|', textBlock = """
			''                                    | The file is empty
			hello                                 | no usable header
			1,0,allocate,0xa,8,0                  | Line 1: An event comes before any
			Action,Pointer,Size (MiB),Stream      | no column 'size'
			Action,Pointer,Size,Size,Stream       | more than one column 'size'
			""")
	void refusesWhatIsNoLog(String text, String cause) {
		assertRefused(text.getBytes(StandardCharsets.UTF_8)).withMessageContaining(cause);
	}

	@Test
	void refusesGzipThatIsCutShortOrDamaged() throws IOException {
		byte[] whole = gzip(LOG.getBytes(StandardCharsets.UTF_8));
		for (int length = 0; length < whole.length; length++) {
			byte[] start = Arrays.copyOf(whole, length);
			assertThatIOException().isThrownBy(() -> readGzip(start)).withMessageContaining("cut short");
		}
		whole[whole.length - 6]++;
		assertThatIOException().isThrownBy(() -> readGzip(whole)).withMessageContaining("damaged");
	}

	@Test
	void stopsAtAnEndlessLine() {
		InputStream endless = new InputStream() {

			@Override
			public int read() {
				return 'x';
			}

		};
		assertThatExceptionOfType(MalformedLogException.class).isThrownBy(() -> AllocationLog.read(endless))
			.withMessageContaining("is not lines of text");
	}

	@Test
	void boundsTheStreamsAndTheEvents() {
		String rows = IntStream.rangeClosed(1, AllocationLog.MAX_STREAMS + 1)
			.mapToObj((i) -> "1,0,allocate," + i + ",8," + i + "\n")
			.collect(Collectors.joining());
		assertRefused((HEADER + rows).getBytes(StandardCharsets.UTF_8)).withMessageContaining("4,096 streams");
		AllocationLog.Builder full = AllocationLog.builder();
		IntStream.range(0, AllocationLog.MAX_EVENTS).forEach((i) -> full.count());
		assertThatIllegalArgumentException().isThrownBy(() -> full.allocate(1, 0))
			.withMessageContaining("50,000,000 events");
	}

	private static ThrowableAssertAlternative<MalformedLogException> assertRefused(byte[] bytes) {
		return assertThatExceptionOfType(MalformedLogException.class).isThrownBy(() -> read(bytes));
	}

	private static AllocationLog read(String text) throws IOException {
		return read(text.getBytes(StandardCharsets.UTF_8));
	}

	private static AllocationLog read(byte[] bytes) throws IOException {
		return AllocationLog.read(new ByteArrayInputStream(bytes));
	}

	private static AllocationLog readGzip(byte[] bytes) throws IOException {
		return AllocationLog.read("log.csv.gz", new ByteArrayInputStream(bytes));
	}

	private static byte[] gzip(byte[] bytes) throws IOException {
		ByteArrayOutputStream packed = new ByteArrayOutputStream();
		try (OutputStream out = new GZIPOutputStream(packed)) {
			out.write(bytes);
		}
		return packed.toByteArray();
	}

}
