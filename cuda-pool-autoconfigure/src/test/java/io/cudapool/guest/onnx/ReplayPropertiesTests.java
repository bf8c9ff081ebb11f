package io.cudapool.guest.onnx;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

import ai.onnxruntime.OrtSession;
import io.cudapool.CudaPools;
import io.cudapool.actuate.CudaPoolEndpoint;
import io.cudapool.autoconfigure.CudaPoolAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolOnnxAutoConfiguration;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;

import static io.cudapool.guest.onnx.ReplayRig.ENVIRONMENT;
import static io.cudapool.guest.onnx.ReplayRig.RUNS_TO_CAPTURE;
import static org.assertj.core.api.Assertions.assertThat;

/** The {@code replay} properties, and what the endpoint then says. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class ReplayPropertiesTests {

	private static final String PREFIX = "cuda.pool.guests.onnx-runtime.";

	@ParameterizedTest
	@CsvSource(delimiter = '|', textBlock = """
			enabled=true | false | false
			replay=true | true | true
			replay=true models.loaded.replay=false | false | true
			replay=true models.adopted.replay=false | true | false
			models.loaded.replay=true | true | false
			models.adopted.replay=true | false | true
			replay=true models.loaded.concurrency=2 | true | true
			""")
	void aModelsOwnSettingComesBeforeTheGeneralOne(String settings, boolean loaded, boolean adopted,
			@TempDir Path folder) throws IOException {
		Path file = Files.write(folder.resolve("adopted"), TestModel.bytes(2));
		new ApplicationContextRunner()
			.withConfiguration(
					AutoConfigurations.of(CudaPoolAutoConfiguration.class, CudaPoolOnnxAutoConfiguration.class))
			.withPropertyValues("cuda.pool.driver=simulated", PREFIX + "adopt=all",
					PREFIX + "models.loaded.location=" + file)
			.withPropertyValues(Stream.of(settings.split(" ")).map(PREFIX::concat).toArray(String[]::new))
			.run((context) -> {
				try (OrtSession session = ENVIRONMENT.createSession(file.toString())) {
					for (int run = 0; run < RUNS_TO_CAPTURE + 2; run++) {
						TestModel.check(context.getBean(OnnxModels.class).require("loaded"), 2, 5);
						TestModel.check(session, 2, 5);
					}
					assertReplays(context.getBean(CudaPools.class), "loaded", loaded);
					assertReplays(context.getBean(CudaPools.class), "adopted", adopted);
				}
			});
	}

	@SuppressWarnings("unchecked")
	private static void assertReplays(CudaPools pools, String name, boolean enabled) {
		var models = (List<Map<String, Object>>) new CudaPoolEndpoint(pools).device("0").get("models");
		assertThat(models.stream().filter((model) -> name.equals(model.get("name"))).map((one) -> one.get("replays")))
			.as(name)
			.containsExactly(enabled ? Map.of("enabled", true, "runs", 2L, "graphs", 1, "bytes", 256L << 10)
					: Map.of("enabled", false, "runs", 0L, "graphs", 0, "bytes", 0L, "reason", "Replay is off."));
	}

}
