package io.cudapool.heap;

import java.util.Arrays;
import java.util.function.Consumer;
import java.util.function.ToLongFunction;

/**
 * The lanes that cache for one heap. While caching is <i>suspended</i> they are all empty
 * and closed. The heap's lock guards every change; the sums can be read without it.
 */
final class Lanes {

	/** How many lanes, besides its own, a large request looks into. */
	private static final int VISITED = 8;

	private final Consumer<Block> heap;

	/** Copied on write. */
	private volatile Lane[] all = {};

	private int nextVisited;

	private int suspensions;

	/** {@code heap} takes the blocks that leave a cache. */
	Lanes(Consumer<Block> heap) {
		this.heap = heap;
	}

	void add(Lane lane) {
		lane.detached = false;
		Lane[] more = Arrays.copyOf(this.all, this.all.length + 1);
		more[more.length - 1] = lane;
		this.all = more;
		drain(lane);
	}

	void remove(Lane lane) {
		lane.detached = true;
		drain(lane);
		this.all = Arrays.stream(this.all).filter((other) -> other != lane).toArray(Lane[]::new);
	}

	void suspend() {
		if (this.suspensions++ == 0) {
			drainAll();
		}
	}

	void resume() {
		if (--this.suspensions == 0) {
			drainAll();
		}
	}

	/** Empties a lane, and opens or closes it as the heap's state asks. */
	void drain(Lane lane) {
		lane.drain(this.suspensions == 0 && !lane.detached, this.heap);
	}

	void drainAll() {
		for (Lane lane : this.all) {
			drain(lane);
		}
	}

	/**
	 * Lets best fit see the large blocks that lanes hold, at a cost that stays bounded.
	 */
	void drainLarge(Lane own) {
		own.drainLarge(this.heap);
		Lane[] lanes = this.all;
		for (int left = Math.min(VISITED, lanes.length); left > 0; left--) {
			this.nextVisited = (this.nextVisited + 1 < lanes.length) ? this.nextVisited + 1 : 0;
			lanes[this.nextVisited].drainLarge(this.heap);
		}
	}

	long sum(ToLongFunction<Lane> figure) {
		long sum = 0;
		for (Lane lane : this.all) {
			sum += figure.applyAsLong(lane);
		}
		return sum;
	}

}
