package io.cudapool.autoconfigure;

import java.io.IOException;
import java.io.InputStream;
import java.net.URL;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Stream;

import org.junit.jupiter.api.Test;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

import org.springframework.beans.BeanUtils;
import org.springframework.beans.BeanWrapper;
import org.springframework.beans.BeanWrapperImpl;
import org.springframework.boot.context.properties.bind.DataObjectPropertyName;
import org.springframework.core.Conventions;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Keeps the manual, the IDE metadata and the code's defaults in step.
 */
class PropertyTableTests {

	private static final String PREFIX = "cuda.pool.";

	@Test
	void theManualListsEveryPropertyWithItsDefault() throws IOException {
		Map<String, String> documented = new TreeMap<>();
		rows().forEach((row) -> documented.put(row.get(1), row.get(2)));
		assertThat(documented).containsKey("limit").isEqualTo(defaultsInMetadata());
	}

	@Test
	void theManualMarksWhatADeviceCanOverride() throws IOException {
		assertThat(rows().filter((row) -> !row.get(3).isEmpty()).map((row) -> row.get(1)))
			.containsExactlyInAnyOrderElementsOf(
					Stream.of(BeanUtils.getPropertyDescriptors(CudaPoolProperties.Device.class))
						.map((property) -> DataObjectPropertyName.toDashedForm(property.getName()))
						.filter((name) -> !name.equals("class"))
						.toList());
	}

	@Test
	void theMetadatasDefaultsAreThoseOfTheCode() throws IOException {
		BeanWrapper properties = new BeanWrapperImpl(new CudaPoolProperties());
		assertThat(defaultsInMetadata()).isNotEmpty().allSatisfy((name, text) -> {
			Object actual = properties.getPropertyValue(Conventions.attributeNameToPropertyName(name));
			if (text.isEmpty()) {
				assertThat(actual).as(name).isIn(null, Map.of());
			}
			else {
				Class<?> type = properties.getPropertyType(Conventions.attributeNameToPropertyName(name));
				assertThat(actual).as(name).isEqualTo(PropertyValues.read(name, text, type));
			}
		});
	}

	private static Stream<List<String>> rows() throws IOException {
		return Files.readAllLines(Path.of("../docs/configuration.md"))
			.stream()
			.dropWhile((line) -> !line.startsWith("| Property |"))
			.skip(2)
			.takeWhile((line) -> line.startsWith("|"))
			.map((line) -> Stream.of(line.replace("`", "").split("\\|")).map(String::strip).toList());
	}

	private static Map<String, String> defaultsInMetadata() throws IOException {
		Map<String, String> defaults = new TreeMap<>();
		for (URL file : Collections.list(PropertyTableTests.class.getClassLoader()
			.getResources("META-INF/spring-configuration-metadata.json"))) {
			try (InputStream in = file.openStream()) {
				for (JsonNode property : JsonMapper.shared().readTree(in).path("properties")) {
					String name = property.get("name").asString();
					if (name.startsWith(PREFIX)) {
						assertThat(property.has("description")).as(name).isTrue();
						defaults.put(name.substring(PREFIX.length()), property.path("defaultValue").asString(""));
					}
				}
			}
		}
		return defaults;
	}

}
