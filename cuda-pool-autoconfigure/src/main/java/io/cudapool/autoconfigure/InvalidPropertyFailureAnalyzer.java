package io.cudapool.autoconfigure;

import java.util.Objects;
import java.util.stream.Stream;

import org.jspecify.annotations.Nullable;

import org.springframework.boot.context.properties.source.ConfigurationProperty;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationPropertySource;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.boot.context.properties.source.IterableConfigurationPropertySource;
import org.springframework.boot.diagnostics.AbstractFailureAnalyzer;
import org.springframework.boot.diagnostics.FailureAnalysis;
import org.springframework.core.annotation.Order;
import org.springframework.core.env.Environment;

/**
 * Reports a bad property and where it was set. It goes before Boot's analyzer of binding
 * failures, which has no remedy to give.
 */
@Order(-1)
final class InvalidPropertyFailureAnalyzer extends AbstractFailureAnalyzer<InvalidPropertyException> {

	private final @Nullable Environment environment;

	InvalidPropertyFailureAnalyzer(@Nullable Environment environment) {
		this.environment = environment;
	}

	@Override
	protected FailureAnalysis analyze(Throwable rootFailure, InvalidPropertyException cause) {
		return new FailureAnalysis(
				String.format("Invalid GPU pool setting:%n%n    Property: %s%n    Value: '%s'%s%n    Reason: %s",
						cause.property, cause.value, origin(cause), cause.problem),
				cause.remedy, cause);
	}

	private String origin(InvalidPropertyException cause) {
		if (this.environment != null) {
			for (ConfigurationPropertySource source : ConfigurationPropertySources.get(this.environment)) {
				ConfigurationProperty found = find(source, cause);
				if (found != null) {
					return String.format("%n    Origin: %s", found.getOrigin());
				}
			}
		}
		return "";
	}

	private static @Nullable ConfigurationProperty find(ConfigurationPropertySource source,
			InvalidPropertyException cause) {
		ConfigurationPropertyName key = ConfigurationPropertyName.adapt(cause.key, '.');
		Stream<ConfigurationPropertyName> below = (source instanceof IterableConfigurationPropertySource names)
				? names.stream().filter(key::isAncestorOf) : Stream.empty();
		// A list may be one value with commas, and then its entries have no keys.
		return Stream.concat(Stream.of(key, ConfigurationPropertyName.adapt(cause.property, '.')), below)
			.map(source::getConfigurationProperty)
			.filter(Objects::nonNull)
			.findFirst()
			.orElse(null);
	}

}
