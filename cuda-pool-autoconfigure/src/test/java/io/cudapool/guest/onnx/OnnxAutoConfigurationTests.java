package io.cudapool.guest.onnx;

import io.cudapool.CudaPools;
import io.cudapool.actuate.CudaPoolEndpoint;
import io.cudapool.autoconfigure.CudaPoolAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolEndpointAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolOnnxAutoConfiguration;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.metrics.CudaPoolMetrics;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.LogCapture;
import io.cudapool.support.Rig;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;

import static io.cudapool.guest.onnx.TestModel.check;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class OnnxAutoConfigurationTests {

	private final ApplicationContextRunner plain = new ApplicationContextRunner()
		.withConfiguration(AutoConfigurations.of(CudaPoolAutoConfiguration.class, CudaPoolOnnxAutoConfiguration.class))
		.withPropertyValues("cuda.pool.driver=simulated");

	private final ApplicationContextRunner enabled = this.plain
		.withPropertyValues("cuda.pool.guests.onnx-runtime.enabled=true");

	@Test
	void thereIsNoBeanUnlessItIsAskedFor() {
		this.plain.run((context) -> assertThat(context).hasNotFailed().doesNotHaveBean(OnnxModels.class));
		this.plain.withPropertyValues("cuda.pool.guests.onnx-runtime.enabled=ture")
			.run((context) -> assertThat(context).hasFailed());
	}

	@Test
	void sessionsCloseBeforeThePoolsAndARestartWorks() {
		for (int start = 1; start <= 2; start++) {
			int factor = start;
			try (LogCapture log = new LogCapture()) {
				this.enabled
					.run((context) -> check(context.getBean(OnnxModels.class).model("m").load(TestModel.bytes(factor)),
							factor, 5));
				assertThat(log.text()).contains("run on the CPU").doesNotContain("is closing with");
			}
		}
	}

	@Test
	void aMissingLibraryStopsStartUpWithTheRemedy() {
		this.enabled.withClassLoader(new FilteredClassLoader("ai.onnxruntime"))
			.run((context) -> assertThat(context).getFailure()
				.rootCause()
				.hasMessageContaining("Add com.microsoft.onnxruntime:onnxruntime_gpu"));
	}

	@Test
	void theCpuBuildOnARealDriverStopsStartUpWithTheRemedy() {
		try (Rig rig = Rig.of(new DriverProxy("cuda", SimulatedDriver.create().calls()), 8 * MIB)) {
			assertThatExceptionOfType(CudaUnavailableException.class).isThrownBy(() -> new OnnxModels(rig.pools))
				.withMessageContaining("onnxruntime_gpu");
		}
	}

	@Test
	void theEndpointAndTheMetersNameTheModel() {
		this.enabled.withConfiguration(AutoConfigurations.of(CudaPoolEndpointAutoConfiguration.class))
			.withPropertyValues("management.endpoints.web.exposure.include=cudapool")
			.run((context) -> {
				SimpleMeterRegistry registry = new SimpleMeterRegistry();
				new CudaPoolMetrics(context.getBean(CudaPools.class)).bindTo(registry);
				try (OnnxModel model = context.getBean(OnnxModels.class).model("ranker").load(TestModel.bytes(1))) {
					check(model, 1, 5);
					long weights = model.pool().stats().usedBytes();
					assertThat(registry.get("cuda.pool.model.used").tag("model", "ranker").gauge().value())
						.isEqualTo(weights);
					assertThat(registry.get("cuda.pool.model.runs").tag("model", "ranker").functionCounter().count())
						.isOne();
					assertThat(context.getBean(CudaPoolEndpoint.class).pools().toString())
						.contains("models=[{name=ranker, usedBytes=" + weights + ", runs=1");
				}
				assertThat(registry.find("cuda.pool.model.used").gauges()).isEmpty();
			});
	}

}
