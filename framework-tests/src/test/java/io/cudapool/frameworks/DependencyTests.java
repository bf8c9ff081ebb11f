package io.cudapool.frameworks;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static org.assertj.core.api.Assertions.assertThat;

class DependencyTests {

	@ParameterizedTest
	@ValueSource(strings = { "Spring AI", "LangChain4j", "DJL" })
	void theManualShowsTheDependencyThatIsTested(String framework) throws IOException {
		String pom = Files.readString(Path.of("pom.xml"))
			.replace("<scope>test</scope>", "")
			.replace("${langchain4j.version}", System.getProperty("langchain4j.version"));
		assertThat(pom).containsIgnoringWhitespaces(Manual.block(Manual.FRAMEWORKS, framework, "xml"));
	}

}
