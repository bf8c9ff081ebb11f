package io.cudapool.test;

import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.ToLongFunction;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Leak;
import io.cudapool.engine.stream.Streams;

/**
 * What was open at one moment, so that a test is blamed only for what it added.
 */
final class OpenMemory {

	private static final int MOST_NAMED = 10;

	private final CudaPools pools;

	private final Set<Allocation> buffers = new HashSet<>();

	private final Set<ResultBlocks.Found> results = new HashSet<>();

	private final long streams;

	private final long scopes;

	private final long groups;

	OpenMemory(CudaPools pools) {
		this.pools = pools;
		for (DevicePool pool : pools.pools()) {
			Internals.engine(pool).leaks.open().forEach((buffer) -> this.buffers.add(Allocation.of(pool, buffer)));
			this.results.addAll(ResultBlocks.of(pool));
		}
		this.streams = count(Streams::leftOpen);
		this.scopes = count(Streams::scopes);
		this.groups = countGroups();
	}

	/**
	 * Describes the memory that has been opened since, and is neither closed nor
	 * long-lived.
	 */
	List<String> leakedSince() {
		List<String> leaks = new ArrayList<>();
		int count = 0;
		for (DevicePool pool : this.pools.pools()) {
			Set<Long> watched = new HashSet<>();
			for (Leak buffer : Internals.engine(pool).leaks.open()) {
				watched.add(buffer.address());
				if (!buffer.longLived() && !this.buffers.contains(Allocation.of(pool, buffer))
						&& ++count <= MOST_NAMED) {
					leaks.add(describe(pool, buffer));
				}
			}
			for (ResultBlocks.Found block : ResultBlocks.of(pool)) {
				if (!watched.contains(block.address()) && !this.results.contains(block) && ++count <= MOST_NAMED) {
					leaks.add(MemorySize.format(block.size()) + " on device " + pool.id() + ", held by '"
							+ block.label() + "'. If that is a model, close the result of each run.");
				}
			}
		}
		if (count > MOST_NAMED) {
			leaks.add("Buffers not shown: " + (count - MOST_NAMED));
		}
		return leaks;
	}

	/** Warns of the streams, scopes and spill groups that have been left open since. */
	void warnOfOthers(String test) {
		warn(test, count(Streams::leftOpen) - this.streams, "stream");
		warn(test, count(Streams::scopes) - this.scopes, "scope");
		warn(test, countGroups() - this.groups, "spill group");
	}

	/** Whether a spill group was left open, whose memory the next test would lack. */
	boolean gainedGroups() {
		return countGroups() > this.groups;
	}

	private long countGroups() {
		return this.pools.pools().stream().mapToLong((pool) -> Internals.engine(pool).groups.count()).sum();
	}

	private static void warn(String test, long count, String what) {
		if (count > 0) {
			Log.at(Level.WARNING,
					test + " left " + count + " " + what + ((count == 1) ? "" : "s") + " open. Close each when done.");
		}
	}

	private long count(ToLongFunction<Streams> figure) {
		return this.pools.pools()
			.stream()
			.mapToLong((pool) -> figure.applyAsLong(Internals.engine(pool).streams))
			.sum();
	}

	private static String describe(DevicePool pool, Leak buffer) {
		StringBuilder text = new StringBuilder(MemorySize.format(buffer.sizeBytes())
				+ (buffer.kind().equals(Leak.DEVICE) ? " on device " + pool.id() : " of " + buffer.kind() + " memory"));
		if (buffer.label() != null) {
			text.append(", labelled '").append(buffer.label()).append('\'');
		}
		text.append(", allocated");
		buffer.allocatedAt().forEach((frame) -> text.append(System.lineSeparator()).append("\tat ").append(frame));
		return text.toString();
	}

	/**
	 * An address alone will not do, since a test may close one buffer and leak the next.
	 */
	private record Allocation(int device, long address, List<StackTraceElement> origin) {

		static Allocation of(DevicePool pool, Leak buffer) {
			return new Allocation(pool.id(), buffer.address(), buffer.allocatedAt());
		}

	}

}
