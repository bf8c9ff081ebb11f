package io.cudapool.trace;

import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;

import io.cudapool.BlockInfo;
import io.cudapool.trace.Event.Memory;
import org.jspecify.annotations.Nullable;

/**
 * A recorder's events and its pool's blocks, as they were at one moment.
 *
 * @param events oldest first
 * @param liveAtStop what was live after the last event, if recording had stopped
 * @param blocks in address order
 * @param micros the moment, since the epoch
 */
record Recording(List<Event> events, @Nullable List<Memory> liveAtStop, List<BlockInfo> blocks, long micros) {

	static List<Memory> claimsOf(List<BlockInfo> blocks) {
		return blocks.stream().filter((block) -> block.state() == BlockInfo.State.USED).map(Memory::of).toList();
	}

	/** Allocations of what was live before the first event. */
	List<Event> prologue() {
		Map<Long, Memory> live = new TreeMap<>();
		for (Memory claim : (this.liveAtStop != null) ? this.liveAtStop : claimsOf(this.blocks)) {
			live.put(claim.address(), claim);
		}
		for (int i = this.events.size() - 1; i >= 0; i--) {
			Event event = this.events.get(i);
			if (event.allocation()) {
				live.remove(event.claim().address());
			}
			else {
				live.put(event.claim().address(), event.claim());
			}
		}
		long start = this.events.isEmpty() ? this.micros : this.events.get(0).micros();
		return live.values().stream().map((claim) -> new Event(true, claim, 0, start)).toList();
	}

	/** The fewest events that lead from the last recorded one to the blocks. */
	List<Event> epilogue() {
		if (this.liveAtStop == null) {
			return List.of();
		}
		List<Memory> live = claimsOf(this.blocks);
		return Stream.concat(onlyIn(this.liveAtStop, live, false), onlyIn(live, this.liveAtStop, true)).toList();
	}

	private Stream<Event> onlyIn(List<Memory> these, List<Memory> others, boolean allocation) {
		Set<Memory> excluded = new HashSet<>(others);
		return these.stream()
			.filter((claim) -> !excluded.contains(claim))
			.map((claim) -> new Event(allocation, claim, 0, this.micros));
	}

}
