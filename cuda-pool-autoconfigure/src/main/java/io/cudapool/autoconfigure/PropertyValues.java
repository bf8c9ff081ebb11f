package io.cudapool.autoconfigure;

import java.time.Duration;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.Map;

import io.cudapool.LeakDetection;
import io.cudapool.MemorySize;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.convert.ApplicationConversionService;
import org.springframework.core.convert.ConversionException;
import org.springframework.util.ClassUtils;

/**
 * Reads single values with Spring's conversions, and refuses where binding would guess:
 * it takes a bare 30 for milliseconds, a number for an enum's position, and an empty
 * value for none.
 */
final class PropertyValues {

	private static final String TIME_REMEDY = "Write a whole number with its unit, such as 500ms, 30s or 5m, or 0.";

	private PropertyValues() {
	}

	static boolean reads(Class<?> type) {
		return type == MemorySize.class || type == Duration.class || type.isEnum()
				|| ClassUtils.isPrimitiveOrWrapper(type);
	}

	/** Whether a value is what YAML makes of nothing, {@code {}} or {@code []}. */
	static boolean isEmpty(Object value) {
		return text(value).isEmpty();
	}

	static boolean isFalse(Object value) {
		return Boolean.FALSE.equals(convert(text(value), Boolean.class));
	}

	/** A value without the spaces around it, which may be no-break ones. */
	static String text(Object value) {
		if ((value instanceof Map<?, ?> map && map.isEmpty())
				|| (value instanceof Collection<?> items && items.isEmpty())) {
			return "";
		}
		return value.toString().replaceAll("\\h", " ").strip();
	}

	static Object read(Object name, Object value, Class<?> type) {
		String text = text(value);
		if (type == MemorySize.class) {
			return size(name, text);
		}
		if (type == Duration.class) {
			return time(name, text);
		}
		if (type == LeakDetection.class && isFalse(text)) {
			// YAML reads a bare "off" as false.
			return LeakDetection.OFF;
		}
		Object converted = convert(text, type);
		if (converted != null && !(converted instanceof Integer number && number < 0)) {
			return converted;
		}
		if (type.isEnum()) {
			List<String> choices = Arrays.stream(type.getEnumConstants())
				.map((constant) -> ((Enum<?>) constant).name().toLowerCase(Locale.ROOT).replace('_', '-'))
				.toList();
			throw invalid(name, text, "It is not one of the choices.",
					"Write one of " + String.join(", ", choices) + ".");
		}
		if (ClassUtils.resolvePrimitiveIfNecessary(type) == Boolean.class) {
			throw invalid(name, text, "It is neither true nor false.", "Write true or false.");
		}
		throw invalid(name, text, "It is not a whole number from 0 to " + Integer.MAX_VALUE + ".",
				"Write digits only, such as 2.");
	}

	/** Null if the text is empty, or is no value of the type. */
	private static <T> @Nullable T convert(String text, Class<T> type) {
		try {
			return ApplicationConversionService.getSharedInstance().convert(text, type);
		}
		catch (ConversionException ex) {
			return null;
		}
	}

	private static MemorySize size(Object name, String text) {
		try {
			return MemorySize.of(text);
		}
		catch (IllegalArgumentException ex) {
			String message = String.valueOf(ex.getMessage());
			int remedy = message.lastIndexOf(" Write ");
			throw invalid(name, text, message.substring(0, Math.max(0, remedy)), message.substring(remedy + 1));
		}
	}

	private static Duration time(Object name, String text) {
		if (text.matches("0+")) {
			return Duration.ZERO;
		}
		if (text.matches("[+-]?[0-9]+")) {
			throw invalid(name, text, "It has no unit.", TIME_REMEDY);
		}
		Duration time = convert(text.replaceFirst("(?<=[0-9]) +(?=[A-Za-z])", ""), Duration.class);
		if (time == null || time.isNegative()) {
			throw invalid(name, text, (time == null) ? "It is not a time." : "It is negative.", TIME_REMEDY);
		}
		return time;
	}

	/** A name as Spring compares it: without case, dashes or underscores. */
	static String canonical(String name) {
		return name.toLowerCase(Locale.ROOT).replaceAll("[-_]", "");
	}

	private static InvalidPropertyException invalid(Object name, String text, String problem, String remedy) {
		if (text.isEmpty()) {
			return new InvalidPropertyException(name, text, "It is empty.", remedy + " Or remove it for the default.");
		}
		return new InvalidPropertyException(name, text,
				text.contains("${") ? "It holds a placeholder that nothing defines." : problem, remedy);
	}

}
