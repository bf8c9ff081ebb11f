package io.cudapool.bench;

import java.util.Arrays;

/**
 * Has several sides take turns, so that a slow spell of the host falls on all of them.
 */
record Rounds(int count) {

	/** Returns, for each side, the median of each of its figures. */
	double[][] medians(Side... sides) {
		double[][][] figures = new double[sides.length][this.count][];
		for (int round = 0; round < this.count; round++) {
			for (int side = 0; side < sides.length; side++) {
				figures[side][round] = sides[side].measure();
			}
		}
		return Arrays.stream(figures).map(Rounds::mediansOf).toArray(double[][]::new);
	}

	/** A round that failed is left out. */
	private static double[] mediansOf(double[]... rounds) {
		double[] medians = new double[rounds[0].length];
		Arrays.setAll(medians, (figure) -> {
			double[] known = Arrays.stream(rounds).mapToDouble((all) -> all[figure]).filter(Double::isFinite).toArray();
			return (known.length > 0) ? median(known) : Double.NaN;
		});
		return medians;
	}

	static double median(double... values) {
		double[] sorted = values.clone();
		Arrays.sort(sorted);
		return sorted[sorted.length / 2];
	}

	interface Side {

		double[] measure();

	}

}
