package io.cudapool.guest.onnx;

import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;

/**
 * What a model's runs have needed, by the size of their inputs. Sizes within a fifth of
 * each other share a class. A class follows a larger need at once and a smaller one
 * slowly, so one odd run is forgotten in time.
 */
final class PeakEstimator {

	private static final int CLASSES_PER_DOUBLING = 4;

	/** The share of the gap to a smaller need that each run closes. */
	private static final double DECAY = 1.0 / 16;

	private final NavigableMap<Integer, Seen> byClass = new TreeMap<>();

	/** The bytes that a run is expected to need; 0 before the first has shown any. */
	synchronized long expected(long inputSize) {
		long size = Math.max(1, inputSize);
		Map.Entry<Integer, Seen> below = this.byClass.floorEntry(classOf(size));
		Map.Entry<Integer, Seen> above = this.byClass.ceilingEntry(classOf(size));
		if (below == null || above == null) {
			Map.Entry<Integer, Seen> nearest = (below != null) ? below : above;
			return (nearest != null) ? Math.round(nearest.getValue().needAt(size)) : 0;
		}
		Seen low = below.getValue();
		Seen high = above.getValue();
		return Math.round((low.size == high.size) ? low.needAt(size)
				: low.need + (high.need - low.need) * (size - low.size) / (high.size - low.size));
	}

	/** Learns from a run that ended. */
	synchronized void note(long inputSize, long need) {
		long size = Math.max(1, inputSize);
		Seen seen = this.byClass.get(classOf(size));
		double before = (seen != null) ? seen.needAt(size) : 0;
		double decayed = before + (need - before) * DECAY;
		this.byClass.put(classOf(size), new Seen(size, Math.max((double) need, decayed)));
	}

	/** Learns from a run that was stopped on its way, and would have needed no less. */
	synchronized void noteAtLeast(long inputSize, long need) {
		note(inputSize, Math.max(need, expected(inputSize)));
	}

	private static int classOf(long size) {
		return (int) (Math.log((double) size) / Math.log(2) * CLASSES_PER_DOUBLING);
	}

	private record Seen(long size, double need) {

		double needAt(long other) {
			return this.need * other / this.size;
		}

	}

}
