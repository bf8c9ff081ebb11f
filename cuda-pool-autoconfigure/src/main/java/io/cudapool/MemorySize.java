package io.cudapool;

import java.math.BigDecimal;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

import com.fasterxml.jackson.annotation.JsonValue;
import io.cudapool.engine.base.Text;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * An amount of memory: a number of bytes, or a percentage of a device's memory.
 * <p>
 * {@code 4GiB}, {@code 4Gi}, {@code 4GB}, {@code 4G} and {@code 4 gb} all mean 4 × 1024³
 * bytes. {@code 1.5GB}, {@code 80%} and a whole number of bytes work too.
 */
public final class MemorySize {

	public static final MemorySize ZERO = new MemorySize(0, null);

	private static final String UNITS = "KMGT";

	private static final Pattern SYNTAX = Pattern
		.compile("\\h*([0-9]{1,20}(?:\\.[0-9]{1,20})?|\\.[0-9]{1,20})\\h*(%|B?|[KMGT]I?B?)\\h*");

	private static final BigDecimal HUNDRED = BigDecimal.valueOf(100);

	private static final String REMEDY = " Write a size such as 512MiB or 1.5GiB, a percentage such as 80%,"
			+ " or a whole number of bytes.";

	private final long bytes;

	private final @Nullable BigDecimal percent;

	private MemorySize(long bytes, @Nullable BigDecimal percent) {
		this.bytes = bytes;
		this.percent = percent;
	}

	public static MemorySize ofBytes(long bytes) {
		if (bytes < 0) {
			throw invalid(Long.toString(bytes), "it is negative.");
		}
		return new MemorySize(bytes, null);
	}

	/**
	 * Reads a size.
	 * @throws IllegalArgumentException naming what is wrong and what to write instead
	 */
	public static MemorySize of(String text) {
		Matcher matcher = SYNTAX.matcher(text.strip().toUpperCase(Locale.ROOT));
		if (!matcher.matches()) {
			throw invalid(text, diagnose(text.strip()));
		}
		BigDecimal number = new BigDecimal(matcher.group(1));
		String unit = matcher.group(2);
		if (unit.equals("%")) {
			if (number.compareTo(HUNDRED) > 0) {
				throw invalid(text, "it is over 100%.");
			}
			return new MemorySize(0, number.stripTrailingZeros());
		}
		int power = unit.isEmpty() ? 0 : UNITS.indexOf(unit.charAt(0)) + 1;
		if (power == 0 && number.scale() > 0) {
			throw invalid(text, "it could mean a share of the device or an amount without its unit.");
		}
		BigDecimal bytes = number.multiply(BigDecimal.valueOf(1L << (10 * power)));
		if (bytes.compareTo(BigDecimal.valueOf(Long.MAX_VALUE)) > 0) {
			throw invalid(text, "it is too large.");
		}
		return ofBytes(bytes.longValue());
	}

	/**
	 * A number of bytes, as YAML hands it over.
	 * @hidden
	 */
	@Internal
	public static MemorySize of(Integer bytes) {
		return ofBytes(bytes);
	}

	/**
	 * A number of bytes, as YAML hands it over.
	 * @hidden
	 */
	@Internal
	public static MemorySize of(Long bytes) {
		return ofBytes(bytes);
	}

	/**
	 * Refuses a bare fraction, as YAML hands it over, saying what to write instead.
	 * @hidden
	 */
	@Internal
	public static MemorySize of(Double number) {
		return of(number.toString());
	}

	/** Writes bytes for people, such as {@code 1.5 GiB}. */
	public static String format(long bytes) {
		return Text.bytes(bytes);
	}

	private static String diagnose(String text) {
		if (text.startsWith("-")) {
			return "it is negative.";
		}
		if (text.contains(",")) {
			return "a comma could be a decimal point or a thousands separator.";
		}
		return text.isEmpty() ? "it is empty." : "it is not a number followed by B, KiB, MiB, GiB, TiB or %.";
	}

	private static IllegalArgumentException invalid(String text, String problem) {
		return new IllegalArgumentException("'" + text + "' is not a size: " + problem + REMEDY);
	}

	public boolean isPercentage() {
		return this.percent != null;
	}

	/** The bytes, with a percentage taken of {@code totalBytes}. */
	public long toBytes(long totalBytes) {
		return (this.percent == null) ? this.bytes
				: BigDecimal.valueOf(totalBytes).multiply(this.percent).divideToIntegralValue(HUNDRED).longValue();
	}

	@Override
	public boolean equals(@Nullable Object other) {
		return other instanceof MemorySize size && toString().equals(size.toString());
	}

	@Override
	public int hashCode() {
		return toString().hashCode();
	}

	/** An exact spelling that {@link #of(String)} reads back. */
	@Override
	@JsonValue
	public String toString() {
		if (this.percent != null) {
			return this.percent.toPlainString() + "%";
		}
		int power = (this.bytes == 0) ? 0 : Math.min(UNITS.length(), Long.numberOfTrailingZeros(this.bytes) / 10);
		return (this.bytes >> (10 * power)) + ((power == 0) ? "" : UNITS.charAt(power - 1) + "iB");
	}

}
