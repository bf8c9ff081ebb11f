package io.cudapool.test.app;

import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.cudapool.CudaPools;
import io.cudapool.Internals;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.guest.onnx.OnnxModel;
import io.cudapool.guest.onnx.OnnxModels;
import io.cudapool.guest.onnx.TestModel;
import io.cudapool.test.CudaPoolTest;
import io.cudapool.test.app.TestAnnotationsTests.UserTest;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Lazy;
import org.springframework.test.annotation.DirtiesContext;

import static io.cudapool.guest.onnx.TestModel.check;
import static io.cudapool.test.app.TestAnnotationsTests.play;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/** Plays users' tests of models, as {@link TestAnnotationsTests} does. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class ModelLeakTests {

	@Test
	void theSliceHasTheModelsOnDemandUnlessTheyAreDisabled() throws Exception {
		play(new Unused(), (test) -> {
			assertThat(((ConfigurableApplicationContext) test.context).getBeanFactory().containsSingleton("onnxModels"))
				.isFalse();
			assertThat(models(test).isOnCpu()).isTrue();
		});
		play(new Disabled(), (test) -> assertThat(test.context.getBeanNamesForType(OnnxModels.class)).isEmpty());
	}

	@Test
	void aModelThatATestLeavesOpenFailsIt() throws Exception {
		Serving serving = new Serving();
		assertThatExceptionOfType(AssertionError.class)
			.isThrownBy(() -> play(serving, (test) -> models(test).model("forgotten").load(TestModel.bytes(1))))
			.withMessageContaining("The model 'forgotten' on device 0")
			.withMessageNotContaining("eager");
		play(serving, (test) -> {
			try (OnnxModel model = models(test).model("closed").load(TestModel.bytes(1))) {
				check(model, 1, 5);
			}
			assertThat(models(test).all()).map(OnnxModel::name).containsExactly("eager");
		});
	}

	@Test
	void aResultThatATestLeavesOpenFailsIt() {
		assertThatExceptionOfType(AssertionError.class).isThrownBy(() -> play(new Serving(), (test) -> {
			try (OnnxTensor input = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), new float[5][64])) {
				models(test).require("eager").run(Map.of("x", input));
			}
		})).withMessageContaining("held by 'eager'");
	}

	@Test
	void soDoesTheResultOfAModelThatItHasClosed() {
		assertThatExceptionOfType(AssertionError.class).isThrownBy(() -> play(new Serving(), (test) -> {
			try (OnnxModel model = models(test).model("closed").load(TestModel.bytes(1));
					OnnxTensor input = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), new float[5][64])) {
				model.run(Map.of("x", input));
			}
		})).withMessageContaining("held by 'closed'");
	}

	@Test
	void theBeansModelsAndTheirCachesAreNoLeaks() throws Exception {
		Serving serving = new Serving();
		play(serving, (test) -> {
			check(models(test).require("eager"), 1, 500);
			check(test.context.getBean("second", OnnxModel.class), 2, 500);
			check(models(test).model("first").load(TestModel.bytes(3)), 3, 5);
		});
		CudaPools pools = serving.pools;
		play(serving, (test) -> {
			models(test).require("first").close();
			models(test).require("lazy").close();
			test.gpu.injectOutOfMemory(0);
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> check(models(test).require("eager"), 1, 500));
		});
		assertThat(serving.pools).isSameAs(pools);
	}

	@Test
	void aSessionThatALibraryKeepsIsNoLeak() throws Exception {
		AtomicReference<OrtSession> kept = new AtomicReference<>();
		try {
			play(new Adopting(), (test) -> {
				kept.set(OrtEnvironment.getEnvironment().createSession(TestModel.bytes(1)));
				assertThat(models(test).all()).map(OnnxModel::name).containsExactly("session");
			});
		}
		finally {
			kept.get().close();
		}
	}

	@Test
	void theSliceReplaysAndItsGraphsAreNoLeaks() throws Exception {
		play(new Replaying(), (test) -> {
			for (int run = 0; run < 5; run++) {
				check(models(test).require("eager"), 1, 500);
			}
			assertThat(Internals.watchers(test.pool()).models().all().get(0).replays().runs()).isEqualTo(2);
		});
	}

	private static OnnxModels models(UserTest test) {
		return test.context.getBean(OnnxModels.class);
	}

	static class Beans {

		@Bean
		OnnxModel first(OnnxModels models) throws OrtException {
			return models.model("eager").load(TestModel.bytes(1));
		}

		@Bean
		@Lazy
		OnnxModel second(OnnxModels models) throws OrtException {
			return models.model("lazy").load(TestModel.bytes(2));
		}

	}

	@CudaPoolTest(properties = { "cuda.pool.acquire-timeout=0", "cuda.pool.guests.onnx-runtime.enabled=true" })
	@Import(Beans.class)
	static class Serving extends UserTest {

	}

	@CudaPoolTest(properties = "cuda.pool.guests.onnx-runtime.concurrency=2")
	static class Unused extends UserTest {

	}

	@CudaPoolTest(properties = "cuda.pool.guests.onnx-runtime.replay=true")
	@Import(Beans.class)
	static class Replaying extends UserTest {

	}

	/** Adoption would go on while its context is cached. */
	@CudaPoolTest(properties = "cuda.pool.guests.onnx-runtime.adopt=all")
	@DirtiesContext(classMode = DirtiesContext.ClassMode.AFTER_EACH_TEST_METHOD)
	static class Adopting extends UserTest {

	}

	@CudaPoolTest(properties = "cuda.pool.guests.onnx-runtime.enabled=false")
	static class Disabled extends UserTest {

	}

}
