package io.cudapool.sample;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.stream.IntStream;

import io.cudapool.driver.KernelTwin.Launch;

/**
 * What the simulated driver runs in place of the kernels of {@code blur.cu}. A pixel's
 * channels are blue, green, red and alpha, in that order.
 */
final class BlurTwins {

	private static final int ALPHA = 3;

	private BlurTwins() {
	}

	static void rows(Launch launch) {
		int width = launch.intArgument(2);
		int radius = launch.intArgument(4);
		float[] weights = weights(radius);
		float[] padded = new float[4 * (width + 2 * radius)];
		for (long y = 0; y < launch.intArgument(3); y++) {
			ByteBuffer source = launch.read(launch.longArgument(0) + 4 * y * width, 4 * width);
			for (int i = 0; i < padded.length; i++) {
				int pixel = 4 * clamp(i / 4 - radius, width);
				int alpha = source.get(pixel + ALPHA) & 0xff;
				padded[i] = (i % 4 == ALPHA) ? alpha : alpha * (source.get(pixel + i % 4) & 0xff);
			}
			float[] sums = new float[4 * width];
			for (int tap = 0; tap < weights.length; tap++) {
				accumulate(sums, weights[tap], padded, 4 * tap);
			}
			ByteBuffer scratch = ByteBuffer.allocate(16 * width).order(ByteOrder.LITTLE_ENDIAN);
			scratch.asFloatBuffer().put(sums);
			launch.write(launch.longArgument(1) + 16 * y * width, scratch);
		}
	}

	static void columns(Launch launch) {
		int width = launch.intArgument(2);
		int height = launch.intArgument(3);
		int radius = launch.intArgument(4);
		float[] weights = weights(radius);
		// Holds the rows within reach, each at its number modulo the length.
		float[][] window = new float[weights.length][4 * width];
		long loaded = 0;
		for (int y = 0; y < height; y++) {
			for (; loaded <= clamp(y + radius, height); loaded++) {
				launch.read(launch.longArgument(0) + 16 * loaded * width, 16 * width)
					.asFloatBuffer()
					.get(window[(int) (loaded % window.length)]);
			}
			float[] sums = new float[4 * width];
			for (int tap = 0; tap < weights.length; tap++) {
				accumulate(sums, weights[tap], window[clamp(y + tap - radius, height) % window.length], 0);
			}
			byte[] target = new byte[4 * width];
			for (int i = 0; i < target.length; i++) {
				float alpha = sums[i | ALPHA];
				target[i] = (byte) Math.round((i % 4 == ALPHA || alpha == 0) ? alpha : sums[i] / alpha);
			}
			launch.write(launch.longArgument(1) + 4L * y * width, ByteBuffer.wrap(target));
		}
	}

	private static float[] weights(int radius) {
		double[] bell = IntStream.rangeClosed(-radius, radius)
			.mapToDouble((offset) -> Math.exp(-2.0 * offset * offset / (radius * radius)))
			.toArray();
		double total = Arrays.stream(bell).sum();
		float[] weights = new float[bell.length];
		for (int i = 0; i < bell.length; i++) {
			weights[i] = (float) (bell[i] / total);
		}
		return weights;
	}

	private static void accumulate(float[] sums, float weight, float[] values, int from) {
		for (int i = 0; i < sums.length; i++) {
			sums[i] += weight * values[from + i];
		}
	}

	private static int clamp(int position, int length) {
		return Math.min(Math.max(position, 0), length - 1);
	}

}
