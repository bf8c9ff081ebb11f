package io.cudapool.bench;

import java.io.PrintStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.DoubleStream;

/**
 * What a run found: the figures that have targets, those that have none, and any tables
 * of detail.
 */
final class Report {

	private final Table targets = new Table("Measure", "Measured", "Result", "Target", "Met");

	private final Table others = new Table("Measure", "Measured");

	private final List<String> details = new ArrayList<>();

	private final PrintStream progress;

	/** Each row goes to {@code progress} as soon as it is known. */
	Report(PrintStream progress) {
		this.progress = progress;
	}

	static double median(double... values) {
		double[] sorted = values.clone();
		Arrays.sort(sorted);
		return sorted[sorted.length / 2];
	}

	static double geometricMean(DoubleStream values) {
		return Math.exp(values.map(Math::log).average().orElseThrow());
	}

	void atLeast(String measure, String measured, double result, double target) {
		target(measure, measured, result, "≥", target, result >= target);
	}

	void atMost(String measure, String measured, double result, double target) {
		target(measure, measured, result, "≤", target, result <= target);
	}

	private synchronized void target(String measure, String measured, double result, String relation, double target,
			boolean met) {
		this.progress.println(this.targets.row(measure, measured, Table.format((result < 2) ? "%.3f" : "%.1f", result),
				relation + " " + Table.format("%.2f", target).replaceAll("\\.?0+$", "").replaceAll("^$", "0"),
				Double.isNaN(result) ? "not measured" : met ? "yes" : "**no**"));
	}

	synchronized void note(String measure, String measured) {
		this.progress.println(this.others.row(measure, measured));
	}

	synchronized void detail(String title, Object table) {
		this.details.add("### " + title + "\n\n" + table);
	}

	@Override
	public synchronized String toString() {
		return this.targets + "\n" + this.others + "\n" + String.join("\n", this.details);
	}

}
