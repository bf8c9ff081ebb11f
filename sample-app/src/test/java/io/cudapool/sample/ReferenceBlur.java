package io.cudapool.sample;

/**
 * The blur by its definition, in doubles, one channel at a time and columns first. It
 * shares no code with the kernels or their twins.
 */
final class ReferenceBlur {

	private ReferenceBlur() {
	}

	static int[] of(int[] argb, int width, int radius) {
		double sigma = radius / 2.0;
		double[] bell = new double[2 * radius + 1];
		for (int i = 0; i < bell.length; i++) {
			bell[i] = Math.exp(-Math.pow(i - radius, 2) / (2 * sigma * sigma));
		}
		int[] result = new int[argb.length];
		double[] opacity = null;
		for (int shift = 24; shift >= 0; shift -= 8) {
			double[] plane = new double[argb.length];
			for (int i = 0; i < plane.length; i++) {
				plane[i] = (argb[i] >>> 24) * ((shift == 24) ? 1 : (argb[i] >> shift) & 0xff);
			}
			plane = smooth(smooth(plane, bell, width, plane.length / width), bell, 1, width);
			opacity = (shift == 24) ? plane : opacity;
			for (int i = 0; i < plane.length; i++) {
				double level = (shift == 24 || opacity[i] == 0) ? plane[i] : plane[i] / opacity[i];
				result[i] |= (int) Math.round(level) << shift;
			}
		}
		return result;
	}

	/**
	 * Along lines of {@code length} cells that lie {@code stride} apart. Edges repeat.
	 */
	private static double[] smooth(double[] plane, double[] bell, int stride, int length) {
		double[] result = new double[plane.length];
		for (int cell = 0; cell < plane.length; cell++) {
			int position = cell / stride % length;
			double total = 0;
			for (int i = 0; i < bell.length; i++) {
				int other = Math.max(0, Math.min(length - 1, position + i - bell.length / 2));
				result[cell] += bell[i] * plane[cell + (other - position) * stride];
				total += bell[i];
			}
			result[cell] /= total;
		}
		return result;
	}

}
