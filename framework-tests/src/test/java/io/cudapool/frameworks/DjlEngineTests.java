package io.cudapool.frameworks;

import java.nio.file.Path;

import io.cudapool.guest.onnx.OnnxModel;
import io.cudapool.guest.onnx.OnnxModels;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ConfigurableApplicationContext;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * DJL's engine fails for good unless it creates ONNX Runtime's environment, so this needs
 * a JVM in which nothing has started either.
 */
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class DjlEngineTests {

	@Test
	void theEngineWorksAfterThePoolHasLoadedAModel(@TempDir Path folder) throws Exception {
		Path file = Applications.copy(Applications.MODEL, folder);
		try (ConfigurableApplicationContext first = Applications.start(Application.class,
				"cuda.pool.guests.onnx-runtime.enabled=true")) {
			OnnxModels models = first.getBean(OnnxModels.class);
			OnnxModel loaded = models.load(file);
			try (ConfigurableApplicationContext djl = Applications.start(DjlApplication.class, "model=" + file)) {
				assertThat(DjlApplication.answers(djl).get(0)).hasSize(384);
				assertThat(models.all()).containsExactly(loaded);
			}
		}
	}

	@EnableAutoConfiguration
	static class Application {

	}

}
