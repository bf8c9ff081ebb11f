package io.cudapool.guest.replay;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.driver.MountedLock;
import io.cudapool.engine.admission.Lanes;

/**
 * A place for one replay at a time. Runs queue for it by ticket, and whoever then uses
 * it, or captures on it, has a hold on it and its lock. The table has a hold too, until
 * it drops the lane. The last hold's end gives the memory back.
 */
final class ReplayLane {

	final Lanes gate;

	final LaneMemory memory;

	final Region region;

	final ReentrantLock lock = new MountedLock();

	/** The runs that have been sent to it and have not ended. */
	final AtomicInteger load = new AtomicInteger();

	/** Those that may be launched. It changes only under the lane's lock. */
	final Map<Shape, Graph> graphs = new ConcurrentHashMap<>();

	private final AtomicInteger holds = new AtomicInteger(1);

	ReplayLane(Lanes ordinary, LaneMemory memory) {
		this.gate = ordinary.apart();
		this.memory = memory;
		this.region = new Region(memory::take);
	}

	/** Returns false if its memory has gone back. */
	boolean hold() {
		return this.holds.getAndUpdate((count) -> (count > 0) ? count + 1 : 0) > 0;
	}

	/** Returns whether that was the last hold. */
	boolean release() {
		return this.holds.decrementAndGet() == 0;
	}

}
