package io.cudapool.trace;

import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.zip.GZIPInputStream;
import java.util.zip.ZipException;

import io.cudapool.error.Internal;

/**
 * A sequence of allocations and frees, ready to replay. Immutable.
 * <p>
 * A <i>step</i> is one allocation or free, and takes 14 bytes. Each live block has a
 * <i>slot</i>, which a later block takes over, so a replay needs no map. An <i>event</i>
 * is a step, or a row that leaves nothing to do: a null pointer or an unknown one.
 *
 * @hidden
 */
@Internal
public final class AllocationLog {

	public static final int MAX_EVENTS = 50_000_000;

	public static final int MAX_STREAMS = 4096;

	/** The size of a step that frees a block on its home stream. */
	static final long FREE = -1;

	/** The size of a step that frees a block on another stream. */
	static final long FREE_ELSEWHERE = -2;

	final long[] stepSizes;

	final int[] stepSlots;

	final char[] stepStreams;

	final int slots;

	private final int events;

	private final int streams;

	private final long peakLiveBytes;

	private final List<String> warnings;

	private AllocationLog(Builder builder, List<String> warnings) {
		this.stepSizes = Arrays.copyOf(builder.stepSizes, builder.steps);
		this.stepSlots = Arrays.copyOf(builder.stepSlots, builder.steps);
		this.stepStreams = Arrays.copyOf(builder.stepStreams, builder.steps);
		this.slots = builder.slots;
		this.events = builder.events;
		this.streams = builder.streams;
		this.peakLiveBytes = builder.peakLiveBytes;
		this.warnings = List.copyOf(warnings);
	}

	/**
	 * Reads the CSV that RMM's logging adaptor writes, which is gzipped if the file's
	 * name ends in {@code .gz}.
	 * @throws MalformedLogException if it is anything else, or could be misread
	 */
	public static AllocationLog read(Path file) throws IOException {
		try (InputStream in = Files.newInputStream(file)) {
			return read(file.toString(), in);
		}
	}

	/** As {@link #read(Path)}, for a file that is open. */
	public static AllocationLog read(String name, InputStream in) throws IOException {
		try {
			return read(name.endsWith(".gz") ? new GZIPInputStream(in, 1 << 14) : in);
		}
		catch (EOFException ex) {
			throw new MalformedLogException("The gzip data is cut short. Copy the file again, or unpack what is left"
					+ " with gzip -dc and drop the last line.");
		}
		catch (ZipException ex) {
			throw new MalformedLogException("The gzip data is damaged (" + ex.getMessage()
					+ "). Copy the file again, or take .gz off its name if it is unpacked already.");
		}
	}

	/** Reads a log that is not compressed, and closes the stream. */
	public static AllocationLog read(InputStream in) throws IOException {
		return new LogParser().parse(in);
	}

	/** Starts a generated workload. */
	public static Builder builder() {
		return new Builder();
	}

	/** The allocate and free rows. */
	public int events() {
		return this.events;
	}

	/** The events that a replay performs. */
	public int steps() {
		return this.stepSizes.length;
	}

	/** The most requested bytes that are live at once. */
	public long peakLiveBytes() {
		return this.peakLiveBytes;
	}

	public int streams() {
		return this.streams;
	}

	/** What was skipped in reading, as sentences. */
	public List<String> warnings() {
		return this.warnings;
	}

	/** Collects steps. Each method refuses with {@link IllegalArgumentException}. */
	public static final class Builder {

		private static final long MAX_LIVE_BYTES = 1L << 60;

		private long[] stepSizes = new long[256];

		private int[] stepSlots = new int[256];

		private char[] stepStreams = new char[256];

		/** For each slot, the step that allocated its block; or -1. */
		private int[] origins = new int[16];

		private int[] vacant = new int[16];

		private int vacancies;

		private int slots;

		private int steps;

		private int events;

		private int streams;

		private long liveBytes;

		private long peakLiveBytes;

		private Builder() {
		}

		/**
		 * Allocates on a stream, counted from 0.
		 * @return the block's id, which a later block may get once this one is freed
		 */
		public int allocate(long bytes, int stream) {
			if (bytes < 0 || bytes > MAX_LIVE_BYTES - this.liveBytes) {
				throw new IllegalArgumentException("No device could allocate " + bytes + " bytes. Correct the size.");
			}
			admit(stream);
			int slot = (this.vacancies > 0) ? this.vacant[--this.vacancies] : newSlot();
			this.origins[slot] = this.steps;
			add(bytes, slot, stream);
			this.liveBytes += bytes;
			this.peakLiveBytes = Math.max(this.peakLiveBytes, this.liveBytes);
			return slot;
		}

		/** Frees a block on the stream that allocated it. */
		public void free(int id) {
			free(id, this.stepStreams[origin(id)]);
		}

		/** Frees a block on any stream. */
		public void free(int id, int stream) {
			int origin = origin(id);
			admit(stream);
			add((stream == this.stepStreams[origin]) ? FREE : FREE_ELSEWHERE, id, stream);
			this.liveBytes -= this.stepSizes[origin];
			this.origins[id] = -1;
			this.vacant[this.vacancies++] = id;
		}

		public AllocationLog build() {
			return build(List.of());
		}

		AllocationLog build(List<String> warnings) {
			return new AllocationLog(this, warnings);
		}

		long sizeOf(int id) {
			return this.stepSizes[origin(id)];
		}

		/** Moves the steps so far from each stream {@code i} to {@code numbers[i]}. */
		void renumberStreams(int[] numbers) {
			char[] homes = new char[this.slots];
			for (int step = 0; step < this.steps; step++) {
				char stream = (char) numbers[this.stepStreams[step]];
				this.stepStreams[step] = stream;
				if (this.stepSizes[step] >= 0) {
					homes[this.stepSlots[step]] = stream;
				}
				else if (homes[this.stepSlots[step]] == stream) {
					this.stepSizes[step] = FREE;
				}
			}
			this.streams = Arrays.stream(numbers).max().orElse(-1) + 1;
		}

		/** Counts an event, which need not become a step. */
		void count() {
			if (this.events == MAX_EVENTS) {
				throw new IllegalArgumentException(String.format(Locale.ROOT,
						"A log may have at most %,d events. Keep only its first lines.", MAX_EVENTS));
			}
			this.events++;
		}

		private void admit(int stream) {
			if (stream < 0 || stream >= MAX_STREAMS) {
				throw new IllegalArgumentException(String.format(Locale.ROOT,
						"A log may use at most %,d streams. Keep only its first lines.", MAX_STREAMS));
			}
			count();
			this.streams = Math.max(this.streams, stream + 1);
		}

		private int origin(int id) {
			if (id < 0 || id >= this.slots || this.origins[id] < 0) {
				throw new IllegalArgumentException("No live block has the id " + id + ". Free each block once.");
			}
			return this.origins[id];
		}

		private int newSlot() {
			if (this.slots == this.origins.length) {
				this.origins = Arrays.copyOf(this.origins, grown(this.slots));
				this.vacant = Arrays.copyOf(this.vacant, grown(this.slots));
			}
			return this.slots++;
		}

		private void add(long size, int slot, int stream) {
			if (this.steps == this.stepSizes.length) {
				this.stepSizes = Arrays.copyOf(this.stepSizes, grown(this.steps));
				this.stepSlots = Arrays.copyOf(this.stepSlots, grown(this.steps));
				this.stepStreams = Arrays.copyOf(this.stepStreams, grown(this.steps));
			}
			this.stepSizes[this.steps] = size;
			this.stepSlots[this.steps] = slot;
			this.stepStreams[this.steps] = (char) stream;
			this.steps++;
		}

		private static int grown(int length) {
			return Math.min(MAX_EVENTS, length + length / 2);
		}

	}

}
