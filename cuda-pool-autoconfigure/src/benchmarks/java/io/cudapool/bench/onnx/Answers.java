package io.cudapool.bench.onnx;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Compares each answer with the first that was given to the same question. */
final class Answers {

	private final Map<Object, float[]> first = new ConcurrentHashMap<>();

	private int compared;

	private int different;

	private double largestGap;

	void check(Object question, float[] answer) {
		float[] expected = this.first.putIfAbsent(question, answer);
		if (expected != null) {
			double gap = 0;
			for (int i = 0; i < answer.length; i++) {
				gap = Math.max(gap, Math.abs(answer[i] - expected[i]));
			}
			note(gap);
		}
	}

	private synchronized void note(double gap) {
		this.compared++;
		this.different += (gap == 0) ? 0 : 1;
		this.largestGap = Math.max(this.largestGap, gap);
	}

	/** Reports on those since the last report. */
	synchronized void judge(Bench bench, String what) {
		bench.judge(this.compared > 0 && this.different == 0, "%s: %d of %d answers differ, by at most %.1e (target 0)",
				what, this.different, this.compared, this.largestGap);
		this.compared = 0;
		this.different = 0;
		this.largestGap = 0;
	}

}
