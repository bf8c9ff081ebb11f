package io.cudapool.autoconfigure;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

import org.springframework.beans.BeanUtils;
import org.springframework.boot.context.properties.bind.DataObjectPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationProperty;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName.Form;
import org.springframework.boot.context.properties.source.ConfigurationPropertySource;
import org.springframework.boot.context.properties.source.IterableConfigurationPropertySource;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.SystemEnvironmentPropertySource;

/**
 * Finds the keys that binding passed over. One in a file or on the command line stops
 * start-up. An environment variable only gets a warning, since Kubernetes injects some
 * that start with {@code CUDA_POOL_} for a service of that name.
 */
final class PropertyKeys {

	private static final Log LOG = LogFactory.getLog(PropertyKeys.class);

	private static final ConfigurationPropertyName ROOT = ConfigurationPropertyName.of(CudaPoolProperties.PREFIX);

	private static final ConfigurationPropertyName DEVICE_IDS = ROOT.append("device-ids");

	private static final Pattern NAMED = Pattern
		.compile("(cuda\\.pool\\.(?:tenants|guests\\.onnx-?[rR]untime\\.models))\\.([^.\\[]+).*");

	/** The places where a slip of the hand or of the indentation puts a setting. */
	private static final Pattern NEAR_MISS = Pattern
		.compile("(?i)(?:cuda[-_]?pools?|cuda\\.pools|spring\\.cuda\\.pool|cuda)\\.(.+)");

	private final Map<ConfigurationPropertyName, Class<?>> known;

	PropertyKeys(Map<ConfigurationPropertyName, Class<?>> known) {
		this.known = known;
	}

	void check(ConfigurationPropertySource source) {
		if (source.getUnderlyingSource() instanceof SystemEnvironmentPropertySource variables) {
			List.of(variables.getPropertyNames()).forEach(this::checkVariable);
			return;
		}
		if (source.getUnderlyingSource() instanceof EnumerablePropertySource<?> keys) {
			List.of(keys.getPropertyNames()).forEach(this::checkSpelling);
		}
		if (source instanceof IterableConfigurationPropertySource names) {
			for (ConfigurationPropertyName name : names) {
				ConfigurationProperty property = (ROOT.equals(name) || ROOT.isAncestorOf(name))
						? source.getConfigurationProperty(name) : null;
				if (property != null) {
					checkKey(name, property.getValue());
				}
			}
		}
	}

	private void checkVariable(String variable) {
		String upper = variable.toUpperCase(Locale.ROOT);
		if (upper.startsWith("CUDA_POOL_") && !upper.matches("CUDA_POOL_DEVICE_?IDS_[0-9]+_?")
				&& this.known.entrySet()
					.stream()
					.filter((entry) -> !isGroup(entry.getValue()))
					.noneMatch((entry) -> upper.equals(variable(entry.getKey(), Form.UNIFORM))
							|| upper.equals(variable(entry.getKey(), Form.ORIGINAL)))) {
			LOG.warn("The environment variable " + variable + " is ignored, as it names no cuda.pool property."
					+ " Dots become underscores and dashes are dropped, as in CUDA_POOL_DEVICES_1_INITIALSIZE.");
		}
	}

	private static String variable(ConfigurationPropertyName name, Form form) {
		return IntStream.range(0, name.getNumberOfElements())
			.mapToObj((index) -> name.getElement(index, form).replace('-', '_').toUpperCase(Locale.ROOT))
			.collect(Collectors.joining("_"));
	}

	/** Looks at a key as it was written, before Spring drops characters from it. */
	private void checkSpelling(String key) {
		if (key.matches("\\h+pool")) {
			throw new InvalidPropertyException(ROOT, key, "",
					"It is indented with no-break spaces, which YAML takes for part of the key.",
					"Indent with plain spaces.");
		}
		Matcher named = NAMED.matcher(key);
		if (named.matches() && !isPlainName(named.group(2))) {
			throw new InvalidPropertyException(named.group(1), key, named.group(2),
					"Spring would drop characters from this name.",
					"Use ASCII letters, digits and dashes, or write it as \"[" + named.group(2) + "]\".");
		}
		Matcher miss = NEAR_MISS.matcher(key);
		if (miss.matches()) {
			ConfigurationPropertyName meant = ConfigurationPropertyName.adapt(ROOT + "." + miss.group(1), '.');
			if (this.known.keySet()
				.stream()
				.anyMatch((name) -> !name.equals(ROOT) && (name.equals(meant) || name.isAncestorOf(meant)))) {
				LOG.warn("The property " + key + " does not reach the GPU pools. If it should, write " + meant + ".");
			}
		}
	}

	/** Whether Spring keeps all of a map's key that is not in brackets. */
	static boolean isPlainName(String name) {
		return name.matches("[-_A-Za-z0-9]+");
	}

	private void checkKey(ConfigurationPropertyName name, Object value) {
		Class<?> type = this.known.get(name);
		if (type == null && !(DEVICE_IDS.isParentOf(name) && name.isNumericIndex(name.getNumberOfElements() - 1))) {
			ConfigurationPropertyName parent = name.getParent();
			while (!this.known.containsKey(parent)) {
				parent = parent.getParent();
			}
			throw new InvalidPropertyException(name, value, "There is no such property.", remedy(parent));
		}
		if (type != null && isGroup(type) && !PropertyValues.isEmpty(value)) {
			throw new InvalidPropertyException(name, value, "It is a group of properties, and takes no value itself.",
					remedy(name) + " In YAML, indent them and put a space after each colon.");
		}
	}

	private String remedy(ConfigurationPropertyName parent) {
		Class<?> type = this.known.getOrDefault(parent, Map.class);
		if (!isGroup(type)) {
			return "Give " + parent + " a plain value, with nothing below it.";
		}
		if (type == Map.class) {
			return "Write entries such as " + parent + switch (parent.getLastElement(Form.UNIFORM)) {
				case "tenants" -> ".search.limit: 2GiB.";
				case "devices" -> ".1.limit: 12GiB.";
				case "models" -> ".ranker.location: classpath:ranker.onnx.";
				default -> ".1: read-write.";
			};
		}
		return "The keys under " + parent + " are " + String.join(", ", keysOf(type)) + "."
				+ ((type == CudaPoolProperties.Model.class)
						? " Put a name with a dot in brackets, as \"[ranker.onnx]\"." : "");
	}

	private static List<String> keysOf(Class<?> group) {
		return Stream.of(BeanUtils.getPropertyDescriptors(group))
			.map((property) -> DataObjectPropertyName.toDashedForm(property.getName()))
			.filter((key) -> !key.equals("class"))
			.toList();
	}

	private static boolean isGroup(Class<?> type) {
		return !PropertyValues.reads(type) && type != List.class && type != String.class;
	}

}
