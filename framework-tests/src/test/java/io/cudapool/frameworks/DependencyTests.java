package io.cudapool.frameworks;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

import static org.assertj.core.api.Assertions.assertThat;

class DependencyTests {

	@ParameterizedTest
	@CsvSource({ Manual.FIRST_PAGE + ", Spring AI", Manual.FIRST_PAGE + ", LangChain4j", Manual.FRAMEWORKS + ", DJL" })
	void theManualShowsTheDependencyThatIsTested(String page, String framework) throws IOException {
		String pom = Files.readString(Path.of("pom.xml"))
			.replace("<scope>test</scope>", "")
			.replace("${langchain4j.version}", System.getProperty("langchain4j.version"));
		assertThat(pom).containsIgnoringWhitespaces(Manual.block(page, framework, "xml"));
	}

}
