package io.cudapool.engine.base;

import java.math.BigDecimal;
import java.math.RoundingMode;

import io.cudapool.error.Internal;

/**
 * Figures and users' words as they appear in messages.
 */
@Internal
public final class Text {

	private static final String UNITS = "KMGT";

	private Text() {
	}

	/** Such as {@code 1.5 GiB}. */
	public static String bytes(long bytes) {
		if (bytes < 1024) {
			return bytes + " B";
		}
		int power = Math.min(UNITS.length(), (63 - Long.numberOfLeadingZeros(bytes)) / 10);
		BigDecimal amount = BigDecimal.valueOf(bytes)
			.divide(BigDecimal.valueOf(1L << (10 * power)), 2, RoundingMode.HALF_UP);
		return amount.stripTrailingZeros().toPlainString() + " " + UNITS.charAt(power - 1) + "iB";
	}

	/** Quotes a user's text so that it cannot start a log line of its own. */
	public static String quote(String text) {
		return "'" + plain(text) + "'";
	}

	/** As {@link #quote}, without the quotes. */
	public static String plain(String text) {
		return text.replaceAll("[\\p{Cc}\\p{Zl}\\p{Zp}]", " ");
	}

}
