package io.cudapool.frameworks;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Reads examples from the manual.
 */
final class Manual {

	static final String FIRST_PAGE = "docs/getting-started.md";

	static final String FRAMEWORKS = "docs/frameworks.md";

	private Manual() {
	}

	/** The first block in a language between a heading and the next. */
	static String block(String page, String heading, String language) throws IOException {
		String section = Files.readString(Path.of("..", page)).split("(?m)^#+ " + Pattern.quote(heading) + "$")[1]
			.split("(?m)^#+ ")[0];
		Matcher block = Pattern.compile("```" + language + "\\R(.*?)```", Pattern.DOTALL).matcher(section);
		assertThat(block.find()).as("%s has %s under %s", page, language, heading).isTrue();
		return block.group(1);
	}

}
