package io.cudapool.frameworks;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

import org.springframework.context.ConfigurableApplicationContext;

@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class DjlTests {

	@Test
	void aModelFromCriteriaGivesItsStockAnswersFromThePool(@TempDir Path folder) throws IOException {
		String model = "model=" + Applications.copy(Applications.MODEL, folder);
		List<float[]> pooled;
		try (ConfigurableApplicationContext context = Applications.start(DjlApplication.class, model,
				Applications.yamlOf(Manual.FRAMEWORKS, "DJL", folder))) {
			pooled = DjlApplication.answers(context);
			Applications.assertPooled(context, "embedder");
		}
		try (ConfigurableApplicationContext context = Applications.start(DjlApplication.class, model)) {
			Applications.assertSame(pooled, DjlApplication.answers(context));
		}
	}

}
