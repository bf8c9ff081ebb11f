package io.cudapool.engine.stream;

import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

import io.cudapool.error.Internal;

/**
 * A kernel's parameters as its PTX declares them. The driver checks no argument, and
 * reads past the end of too few, so they are checked here.
 */
@Internal
public final class KernelSignature {

	private static final Pattern COMMENT = Pattern.compile("//[^\\n]*|/\\*.*?\\*/", Pattern.DOTALL);

	private static final Pattern ENTRY = Pattern.compile("\\.entry\\s+([\\w$%]+)\\s*(?:\\(([^)]*)\\))?");

	private static final Pattern PARAMETER = Pattern
		.compile("\\.param\\b[^,]*?\\.([busf])(8|16|32|64)\\b[^,\\[]*(?:\\[(\\d{1,6})])?");

	private final String name;

	private final List<Parameter> parameters;

	public KernelSignature(String ptx, String name) {
		this.name = name;
		Matcher entry = ENTRY.matcher(COMMENT.matcher(ptx).replaceAll(" "));
		String declared = entry.results()
			.filter((found) -> found.group(1).equals(name))
			.map((found) -> (found.group(2) != null) ? found.group(2) : "")
			.findFirst()
			.orElseThrow(() -> new IllegalArgumentException("The PTX has no kernel named '" + name + "', only "
					+ entry.reset().results().map((found) -> found.group(1)).toList()
					+ ". Declare the kernel extern \"C\" to keep its name."));
		this.parameters = PARAMETER.matcher(declared)
			.results()
			.map((found) -> new Parameter(found.group(1).charAt(0),
					Integer.parseInt(found.group(2)) / 8
							* ((found.group(3) != null) ? Integer.parseInt(found.group(3)) : 1)))
			.toList();
	}

	public void requireCount(int count) {
		if (count != this.parameters.size()) {
			throw new IllegalArgumentException("Kernel " + this.name + " takes " + this.parameters.size()
					+ " arguments, but was given " + count + ".");
		}
	}

	/** Whether a parameter can take an address. */
	public boolean isPointer(int index) {
		Parameter parameter = this.parameters.get(index);
		return parameter.isInteger() && parameter.bytes == Long.BYTES;
	}

	/** A number or a boolean, in the low bytes of a {@code long}. */
	public long encode(int index, Object argument) {
		Parameter parameter = this.parameters.get(index);

		if (argument instanceof Float number && parameter.isFloat(Float.BYTES)) {
			return Float.floatToRawIntBits(number);
		}
		if (argument instanceof Double number && parameter.isFloat(Double.BYTES)) {
			return Double.doubleToRawLongBits(number);
		}
		if (argument instanceof Boolean flag && parameter.isInteger()) {
			return flag ? 1 : 0;
		}
		if ((argument instanceof Long || argument instanceof Integer || argument instanceof Short
				|| argument instanceof Byte) && parameter.holds(((Number) argument).longValue())) {
			return ((Number) argument).longValue();
		}
		throw new IllegalArgumentException("Argument " + index + " of kernel " + this.name + " is " + parameter
				+ ", which cannot take " + argument
				+ ". Pass device memory or a number of the parameter's own type; a structure goes in a buffer.");
	}

	/** {@code kind} is PTX's letter: bits, unsigned, signed or float. */
	private record Parameter(char kind, int bytes) {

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

		@Override
		public String toString() {
			return ((this.kind == 'f') ? "a float of " : "an integer, pointer or structure of ") + this.bytes
					+ " bytes";
		}

	}

}
