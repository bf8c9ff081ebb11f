package io.cudapool.engine.stream;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;

import io.cudapool.driver.DriverCalls;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * A kernel's parameters and launch bounds as its PTX declares them. The driver checks no
 * argument, and reads past the end of too few, so they are checked here.
 */
@Internal
public final class KernelSignature {

	private static final Pattern COMMENT = Pattern.compile("//[^\\n]*|/\\*.*?\\*/", Pattern.DOTALL);

	/**
	 * The name, the parameters, the directives, and a brace unless it is a mere
	 * declaration.
	 */
	private static final Pattern ENTRY = Pattern
		.compile("\\.entry\\s+([\\w$%]+)\\s*(?:\\(([^)]*)\\))?(?=([^{;]*)(\\{)?)");

	/** A fatbin's first bytes, as any character set decodes them. */
	private static final Pattern FATBIN = Pattern.compile("P[^\\p{ASCII}]U[^\\p{ASCII}]");

	final String name;

	final LaunchBounds bounds;

	/** The bytes of each parameter. */
	final int[] sizes;

	private final KernelParameter[] parameters;

	/** The word at which each argument starts, and then the number of words. */
	private final int[] starts;

	public KernelSignature(String ptx, String name) {
		requireText(ptx);
		MatchResult entry = findEntry(ptx, name);
		String declared = (entry.group(2) != null) ? entry.group(2) : "";
		this.name = name;
		this.bounds = LaunchBounds.parse(entry.group(3));
		this.parameters = Arrays.stream(declared.split(","))
			.filter((declaration) -> !declaration.isBlank())
			.map((declaration) -> KernelParameter.parse(name, declaration))
			.toArray(KernelParameter[]::new);
		this.sizes = Arrays.stream(this.parameters).mapToInt(KernelParameter::bytes).toArray();
		this.starts = new int[this.sizes.length + 1];
		for (int i = 0; i < this.sizes.length; i++) {
			this.starts[i + 1] = this.starts[i] + DriverCalls.wordsFor(this.sizes[i]);
		}
	}

	private static void requireText(String ptx) {
		String binary = ptx.startsWith("\177ELF") ? "a cubin or another ELF file"
				: FATBIN.matcher(ptx).lookingAt() ? "a fatbin" : null;
		if (binary != null) {
			throw new IllegalArgumentException("This is " + binary + ", not PTX. Compile the kernel with nvcc -ptx.");
		}
	}

	private static MatchResult findEntry(String ptx, String name) {
		List<MatchResult> entries = ENTRY.matcher(COMMENT.matcher(ptx).replaceAll(" ")).results().toList();
		return entries.stream()
			.filter((found) -> found.group(1).equals(name))
			.min(Comparator.comparing((found) -> found.group(4) == null))
			.orElseThrow(() -> new IllegalArgumentException("The PTX has no kernel named '" + name + "', only "
					+ entries.stream().map((found) -> found.group(1)).toList()
					+ ". Declare the kernel extern \"C\" to keep its name."));
	}

	/** Room for the arguments of a launch, if there are that many. */
	public long[] newWords(int count) {
		if (count != this.parameters.length) {
			throw new IllegalArgumentException("Kernel " + this.name + " takes " + this.parameters.length
					+ " arguments, but was given " + count + ".");
		}
		return new long[this.starts[count]];
	}

	/** Whether a parameter can take an address. */
	public boolean isPointer(int index) {
		return this.parameters[index].isPointer();
	}

	public void putAddress(long[] words, int index, long address) {
		words[this.starts[index]] = address;
	}

	/** Stores a number, a boolean or a structure's bytes. */
	public void put(long[] words, int index, @Nullable Object argument) {
		KernelParameter parameter = this.parameters[index];
		if (argument instanceof Integer number && parameter.holds(number)) {
			words[this.starts[index]] = number;
		}
		else if (argument instanceof Long number && parameter.holds(number)) {
			words[this.starts[index]] = number;
		}
		else if (argument instanceof Float number && parameter.isFloat(Float.BYTES)) {
			words[this.starts[index]] = Float.floatToRawIntBits(number);
		}
		else {
			putOther(words, index, argument);
		}
	}

	private void putOther(long[] words, int index, @Nullable Object argument) {
		KernelParameter parameter = this.parameters[index];
		if (argument instanceof Double number && parameter.isFloat(Double.BYTES)) {
			words[this.starts[index]] = Double.doubleToRawLongBits(number);
		}
		else if (argument instanceof Boolean flag && parameter.isInteger()) {
			words[this.starts[index]] = flag ? 1 : 0;
		}
		else if ((argument instanceof Short || argument instanceof Byte)
				&& parameter.holds(((Number) argument).longValue())) {
			words[this.starts[index]] = ((Number) argument).longValue();
		}
		else if (argument instanceof byte[] bytes) {
			putStructure(words, index, ByteBuffer.wrap(bytes));
		}
		else if (argument instanceof ByteBuffer bytes) {
			putStructure(words, index, bytes);
		}
		else {
			throw refusal(index, String.valueOf(argument));
		}
	}

	private void putStructure(long[] words, int index, ByteBuffer bytes) {
		if (!this.parameters[index].structure() || bytes.remaining() != this.sizes[index]) {
			throw refusal(index, bytes.remaining() + " bytes of Java memory");
		}
		for (int i = 0; i < this.sizes[index]; i++) {
			words[this.starts[index]
					+ i / Long.BYTES] |= (bytes.get(bytes.position() + i) & 0xFFL) << (8 * (i % Long.BYTES));
		}
	}

	private IllegalArgumentException refusal(int index, String given) {
		KernelParameter parameter = this.parameters[index];
		return new IllegalArgumentException("Argument " + index + " of kernel " + this.name + " is " + parameter
				+ ", which cannot take " + given + ". " + parameter.remedy());
	}

}
