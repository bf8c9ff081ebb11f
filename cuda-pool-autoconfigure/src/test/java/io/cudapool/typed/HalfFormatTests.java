package io.cudapool.typed;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static org.assertj.core.api.Assertions.assertThat;

class HalfFormatTests {

	@ParameterizedTest
	@EnumSource
	void widensEveryFiniteValueAsItsFieldsSay(HalfFormat format) {
		for (int bits = 0; bits < infinity(format); bits++) {
			float expected = (float) valueOf(format, bits);
			assertThat(Float.compare(format.toFloat((short) bits), expected)).isZero();
			assertThat(Float.compare(format.toFloat((short) (bits | 0x8000)), -expected)).isZero();
		}
	}

	@ParameterizedTest
	@EnumSource
	void roundsToNearestAndTiesToEvenBetweenAllNeighbours(HalfFormat format) {
		for (int low = 0; low < infinity(format); low++) {
			float middle = (float) ((valueOf(format, low) + valueOf(format, low + 1)) / 2);
			float[] values = { (float) valueOf(format, low), Math.nextDown(middle), middle, Math.nextUp(middle) };
			int[] expected = { low, low, low + (low & 1), low + 1 };
			for (int i = 0; i < values.length; i++) {
				assertThat(format.fromFloat(values[i])).isEqualTo((short) expected[i]);
				assertThat(format.fromFloat(-values[i])).isEqualTo((short) (expected[i] | 0x8000));
			}
		}
	}

	@ParameterizedTest
	@EnumSource
	void keepsInfinitiesAndNaNs(HalfFormat format) {
		float[] extremes = { Float.POSITIVE_INFINITY, Float.NEGATIVE_INFINITY, Float.MAX_VALUE, -Float.MIN_VALUE };
		assertThat(format.toFloats(format.fromFloats(extremes))).containsExactly(Float.POSITIVE_INFINITY,
				Float.NEGATIVE_INFINITY, Float.POSITIVE_INFINITY, -0f);
		for (int nan : new int[] { 0x7f800001, 0x7fc00000, 0x7fffffff, 0xffffffff, 0xff800001 }) {
			assertThat(format.toFloat(format.fromFloat(Float.intBitsToFloat(nan)))).isNaN();
		}
		for (int bits = infinity(format) + 1; bits < 0x8000; bits++) {
			assertThat(format.toFloat((short) bits)).isNaN();
		}
	}

	@Test
	void matchesWellKnownValues() {
		assertThat(HalfFormat.F16.fromFloats(new float[] { 1, 65504, 65520, 0x1p-24f, 1f / 3 })).containsExactly(0x3c00,
				0x7bff, 0x7c00, 0x0001, 0x3555);
		assertThat(HalfFormat.BF16.fromFloats(new float[] { 1, (float) Math.PI })).containsExactly(0x3f80, 0x4049);
	}

	private static int infinity(HalfFormat format) {
		return (format == HalfFormat.F16) ? 0x7c00 : 0x7f80;
	}

	/**
	 * By the definition; infinity's bits give the power of two past the largest value.
	 */
	private static double valueOf(HalfFormat format, int bits) {
		int width = (format == HalfFormat.F16) ? 10 : 7;
		int bias = (format == HalfFormat.F16) ? 15 : 127;
		int exponent = bits >> width;
		int significand = (bits & ((1 << width) - 1)) + ((exponent > 0) ? 1 << width : 0);
		return Math.scalb((double) significand, Math.max(exponent, 1) - bias - width);
	}

}
