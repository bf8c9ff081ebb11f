package io.cudapool.bench.onnx;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Compares the pool's answers with the arenas'. For a few shapes ONNX Runtime's kernels
 * do not repeat their own last bits. Where the arenas always agree, the pool must give
 * the same bits; elsewhere it must be no further from them than they are from each other.
 */
final class ArenaComparison {

	private final Map<Object, List<float[]>> onArenas = new HashMap<>();

	private final Map<Object, List<float[]>> onPool = new HashMap<>();

	synchronized void note(boolean pool, Object question, float[] answer) {
		List<float[]> known = (pool ? this.onPool : this.onArenas).computeIfAbsent(question,
				(key) -> new ArrayList<>());
		if (known.stream().noneMatch((other) -> Arrays.equals(other, answer))) {
			known.add(answer);
		}
	}

	synchronized void judge(Bench bench) {
		int steady = 0;
		int different = 0;
		double spread = 0;
		double distance = 0;
		for (Map.Entry<Object, List<float[]>> question : this.onPool.entrySet()) {
			List<float[]> theirs = this.onArenas.get(question.getKey());
			double furthest = 0;
			for (float[] ours : question.getValue()) {
				furthest = Math.max(furthest, theirs.stream().mapToDouble((one) -> gap(one, ours)).min().orElseThrow());
			}
			if (theirs.size() == 1) {
				steady++;
				different += (furthest == 0) ? 0 : 1;
			}
			else {
				distance = Math.max(distance, furthest);
				spread = Math.max(spread,
						theirs.stream().mapToDouble((one) -> gap(one, theirs.get(0))).max().orElseThrow());
			}
		}
		bench.judge(steady > 0 && different == 0,
				"the arenas always agree on %d requests; the pool's answers differ on %d of them (target 0)", steady,
				different);
		bench.judge(distance <= spread,
				"on the other %d the arenas differ by up to %.1e, and the pool from them by %.1e",
				this.onPool.size() - steady, spread, distance);
	}

	private static double gap(float[] one, float[] other) {
		double gap = 0;
		for (int i = 0; i < one.length; i++) {
			gap = Math.max(gap, Math.abs(one[i] - other[i]));
		}
		return gap;
	}

}
