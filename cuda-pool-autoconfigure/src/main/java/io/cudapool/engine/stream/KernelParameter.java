package io.cudapool.engine.stream;

import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * One parameter as the PTX declares it.
 *
 * @param kind its type's letter: bits, unsigned, signed or float
 * @param structure whether it is an array, which is how compilers pass structures
 * @param wordAligned whether it is aligned as a pointer is
 */
record KernelParameter(char kind, int bytes, boolean structure, boolean wordAligned) {

	private static final Pattern TYPE = Pattern
		.compile("\\.([busf])(8|16|32|64|128)\\b[^\\[]*(?:\\[\\s*(\\d{1,6})\\s*])?");

	private static final Pattern WORD_ALIGNED = Pattern.compile("\\.align\\s+8\\b");

	static KernelParameter parse(String kernel, String declaration) {
		Matcher type = TYPE.matcher(declaration);
		if (!type.find()) {
			throw new IllegalArgumentException("Kernel " + kernel + " has a parameter that cannot be passed: "
					+ declaration.strip() + ". Make it a number, a pointer or a structure.");
		}
		int bytes = Integer.parseInt(type.group(2)) / 8;
		boolean array = type.group(3) != null;
		return new KernelParameter(type.group(1).charAt(0), array ? bytes * Integer.parseInt(type.group(3)) : bytes,
				array || bytes > Long.BYTES, WORD_ALIGNED.matcher(declaration).find());
	}

	/**
	 * Also a structure that may be nothing but a pointer, which PTX cannot tell from one.
	 */
	boolean isPointer() {
		return (!this.structure || this.wordAligned) && this.kind != 'f' && this.bytes == Long.BYTES;
	}

	/** Also a small structure, such as a {@code __half}. */
	boolean isInteger() {
		return this.kind != 'f' && this.bytes <= Long.BYTES;
	}

	boolean isFloat(int width) {
		return this.bytes == width && (this.kind == 'f' || this.kind == 'b');
	}

	boolean holds(long value) {
		int bits = 8 * this.bytes;
		return isInteger() && (bits == Long.SIZE || (value >= -(1L << (bits - 1)) && value < 1L << bits));
	}

	String remedy() {
		return this.structure
				? "Pass its " + this.bytes
						+ " bytes as a byte[] or a ByteBuffer, or make the kernel take a pointer to it."
				: "Pass device memory for a pointer, or a number of the parameter's own type.";
	}

	@Override
	public String toString() {
		return (this.structure ? "a structure"
				: (this.kind == 'f') ? "a float" : isPointer() ? "an integer or pointer" : "an integer") + " of "
				+ this.bytes + " bytes";
	}

}
