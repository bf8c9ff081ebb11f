package io.cudapool.driver.simulated;

import java.util.ArrayDeque;
import java.util.Map;

/**
 * A queue of work. Entries have positions from 1, and {@code observed <= done <= queued}.
 */
final class Stream {

	final long id;

	final Context context;

	final ArrayDeque<Entry> queue = new ArrayDeque<>(2);

	/** Work that has run without the host knowing yet, oldest first. */
	final ArrayDeque<Stamp> unobserved = new ArrayDeque<>(2);

	/** The positions in other streams that new work follows. Replaced, never changed. */
	Map<Stream, Long> clock = Map.of();

	long queued;

	long lastWork;

	long done;

	long observed;

	boolean destroyed;

	Stream(long id, Context context) {
		this.id = id;
		this.context = context;
	}

	Point tail() {
		return new Point(this, this.queued, this.lastWork, this.clock);
	}

	@Override
	public String toString() {
		return ((this == this.context.legacy) ? "the legacy stream" : "stream " + this.id) + " of device "
				+ this.context.device.id;
	}

	/** {@link Work}, a {@link Point} to wait for, or a {@link Gate}. */
	interface Entry {

	}

	/** A place in a stream, as an event records it. */
	record Point(Stream stream, long position, long lastWork, Map<Stream, Long> clock) implements Entry {

		boolean reached() {
			return this.stream.done >= this.position;
		}

	}

	/** Stops a stream until it is opened. */
	static final class Gate implements Entry {

		boolean open;

	}

}
