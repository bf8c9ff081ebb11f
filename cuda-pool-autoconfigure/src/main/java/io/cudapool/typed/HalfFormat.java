package io.cudapool.typed;

/**
 * The two ways to keep a float in 16 bits. Narrowing rounds to the nearest value, ties to
 * even, as the GPU does. It keeps subnormals and the sign of zero, turns what is too
 * large into an infinity, and a NaN into a quiet NaN. Widening is exact.
 */
public enum HalfFormat {

	/** IEEE 754 binary16, CUDA's {@code __half}: 5 bits of exponent, 10 of fraction. */
	F16 {

		@Override
		public short fromFloat(float value) {
			int bits = Float.floatToRawIntBits(value);
			int sign = (bits >>> 16) & 0x8000;
			float magnitude = Math.abs(value);
			if (Float.isNaN(value)) {
				return (short) (sign | 0x7e00 | ((bits >>> 13) & 0x3ff));
			}
			if (magnitude >= 0x1p16f) {
				return (short) (sign | 0x7c00);
			}
			if (magnitude < 0x1p-14f) {
				// A subnormal is a whole number of units of 2^-24.
				return (short) (sign | (int) Math.rint(magnitude * 0x1p24f));
			}
			return (short) (sign | shiftRounding((bits & 0x7fffffff) - BIAS_GAP, 13));
		}

		@Override
		public float toFloat(short bits) {
			int sign = (bits & 0x8000) << 16;
			int magnitude = bits & 0x7fff;
			if (magnitude < 0x400) {
				return Float.intBitsToFloat(sign | Float.floatToRawIntBits((float) magnitude * 0x1p-24f));
			}
			int shifted = magnitude << 13;
			return Float.intBitsToFloat(sign | ((magnitude >= 0x7c00) ? (shifted | 0x7f800000) : (shifted + BIAS_GAP)));
		}

	},

	/** CUDA's {@code __nv_bfloat16}, a float's upper half: 8 and 7 bits. */
	BF16 {

		@Override
		public short fromFloat(float value) {
			int bits = Float.floatToRawIntBits(value);
			return (short) (Float.isNaN(value) ? ((bits >>> 16) | 0x40) : shiftRounding(bits, 16));
		}

		@Override
		public float toFloat(short bits) {
			return Float.intBitsToFloat(bits << 16);
		}

	};

	/** A float's exponent bias less that of F16, in the place of a float's exponent. */
	private static final int BIAS_GAP = (127 - 15) << 23;

	public abstract short fromFloat(float value);

	public abstract float toFloat(short bits);

	public short[] fromFloats(float[] values) {
		short[] bits = new short[values.length];
		for (int i = 0; i < bits.length; i++) {
			bits[i] = fromFloat(values[i]);
		}
		return bits;
	}

	public float[] toFloats(short[] bits) {
		float[] values = new float[bits.length];
		for (int i = 0; i < values.length; i++) {
			values[i] = toFloat(bits[i]);
		}
		return values;
	}

	/** Drops low bits, ties to even. A carry runs into the exponent, up to infinity. */
	private static int shiftRounding(int bits, int dropped) {
		return (bits + (1 << (dropped - 1)) - 1 + ((bits >>> dropped) & 1)) >>> dropped;
	}

}
