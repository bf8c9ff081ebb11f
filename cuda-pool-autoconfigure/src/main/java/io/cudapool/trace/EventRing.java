package io.cudapool.trace;

import java.util.AbstractList;
import java.util.Objects;
import java.util.RandomAccess;

/**
 * The latest events, oldest first, in 40 bytes each. Not thread-safe.
 */
final class EventRing extends AbstractList<Event> implements RandomAccess {

	private static final int WORDS = 5;

	private final long[] words;

	private final int capacity;

	/** Where the next event goes. */
	private int next;

	private int size;

	/** How many events came before the next, those that are gone included. */
	private long total;

	EventRing(int capacity) {
		this.words = new long[capacity * WORDS];
		this.capacity = capacity;
	}

	/** Adds an event in place of the oldest, and makes no garbage. */
	void append(boolean allocation, long address, long bytes, long stream, long thread, long micros) {
		int at = this.next * WORDS;
		this.words[at] = address;
		this.words[at + 1] = allocation ? bytes : ~bytes;
		this.words[at + 2] = stream;
		this.words[at + 3] = thread;
		this.words[at + 4] = micros;
		this.next = (this.next + 1 == this.capacity) ? 0 : this.next + 1;
		this.size = Math.min(this.capacity, this.size + 1);
		this.total++;
	}

	int capacity() {
		return this.capacity;
	}

	/**
	 * Appends up to {@code most} of the events that another ring has got since the last
	 * call, and returns whether that was all. If the other has dropped some meanwhile,
	 * this starts afresh.
	 */
	boolean catchUpWith(EventRing source, int most) {
		long oldest = source.total - Math.min(source.size, this.capacity);
		if (this.total < oldest) {
			this.total = oldest;
			this.size = 0;
		}
		long end = Math.min(source.total, this.total + most);
		while (this.total < end) {
			int from = source.placeOf((int) (this.total - source.total + source.size));
			int count = (int) Math.min(end - this.total, Math.min(source.capacity - from, this.capacity - this.next));
			System.arraycopy(source.words, from * WORDS, this.words, this.next * WORDS, count * WORDS);
			this.next = (this.next + count) % this.capacity;
			this.size = Math.min(this.capacity, this.size + count);
			this.total += count;
		}
		return this.total == source.total;
	}

	private int placeOf(int index) {
		return Math.floorMod(this.next - this.size + index, this.capacity);
	}

	@Override
	public Event get(int index) {
		int at = placeOf(Objects.checkIndex(index, this.size)) * WORDS;
		long bytes = this.words[at + 1];
		return new Event(bytes >= 0, new Event.Memory(this.words[at], Math.max(bytes, ~bytes), this.words[at + 2]),
				this.words[at + 3], this.words[at + 4]);
	}

	@Override
	public int size() {
		return this.size;
	}

}
