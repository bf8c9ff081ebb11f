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
	}

	/** Fills this empty ring with as many of another's latest events as it can hold. */
	EventRing fillFrom(EventRing source) {
		this.size = Math.min(this.capacity, source.size);
		if (this.size > 0) {
			int first = source.placeOf(source.size - this.size);
			int beforeWrap = Math.min(this.size, source.capacity - first);
			System.arraycopy(source.words, first * WORDS, this.words, 0, beforeWrap * WORDS);
			System.arraycopy(source.words, 0, this.words, beforeWrap * WORDS, (this.size - beforeWrap) * WORDS);
			this.next = this.size % this.capacity;
		}
		return this;
	}

	private int placeOf(int index) {
		return Math.floorMod(this.next - this.size + index, this.capacity);
	}

	@Override
	public Event get(int index) {
		int at = placeOf(Objects.checkIndex(index, this.size)) * WORDS;
		long bytes = this.words[at + 1];
		return new Event(bytes >= 0, new Event.Claim(this.words[at], Math.max(bytes, ~bytes), this.words[at + 2]),
				this.words[at + 3], this.words[at + 4]);
	}

	@Override
	public int size() {
		return this.size;
	}

}
