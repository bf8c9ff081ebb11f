package io.cudapool.guest.onnx;

import java.io.IOException;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.PoolSettings;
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
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

import org.springframework.beans.BeansException;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.config.BeanFactoryPostProcessor;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.DependsOn;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.annotation.Scope;
import org.springframework.core.env.SystemEnvironmentPropertySource;

import static io.cudapool.guest.onnx.TestModel.check;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class OnnxAutoConfigurationTests {

	private static final String PREFIX = "cuda.pool.guests.onnx-runtime.";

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
	void adoptingOrNamingAModelEnablesItUnlessThatIsRefused() {
		for (String wish : List.of("adopt=cuda", "models.ranker.concurrency=2")) {
			with(wish).run((context) -> assertThat(context).hasSingleBean(OnnxModels.class));
			with(wish, "enabled=false")
				.run((context) -> assertThat(context).hasNotFailed().doesNotHaveBean(OnnxModels.class));
		}
	}

	@ParameterizedTest
	@CsvSource(delimiter = '|', textBlock = """
			adopt=gpu | adopt | one of none, cuda, all
			concurrency=0 | concurrency | 1 or more
			models.m.concurrency=0 | models.m.concurrency | 1 or more
			models.m.timeout=2 | models.m.timeout | no unit
			models.m.device=any | models.m.device | No such device
			models.m.device=1 | models.m.device | has no pool
			models.m.tenant=serch | models.m.tenant | one of [search]
			models.m.location= | models.m.location | It is empty
			models[a.onnx].location=classpath:none.onnx | models[a.onnx].location | no class path resource [none.onnx]
			models.m.location=pom.xml | models.m.location | It did not load
			models.a.onnx.timeout=2s | models.a.onnx.timeout | in brackets
			models.a+b.timeout=2s | models | would drop characters
			""")
	void aBadValueStopsStartUpWithItsNameAndTheRemedy(String setting, String property, String remedy) {
		with("enabled=true", setting).withPropertyValues("cuda.pool.simulated.count=2", "cuda.pool.device-ids=0")
			.run((context) -> assertThat(context).getFailure()
				.hasStackTraceContaining("Invalid " + PREFIX + property + " '")
				.hasStackTraceContaining(remedy));
	}

	@Test
	void declaredModelsAreLoadedFromFilesAndJars(@TempDir Path folder) throws IOException {
		Path file = Files.write(folder.resolve("one.onnx"), TestModel.bytes(1));
		Path jar = folder.resolve("models.jar");
		try (FileSystem zip = FileSystems.newFileSystem(jar, Map.of("create", true))) {
			Files.write(zip.getPath("two.onnx"), TestModel.bytes(2));
		}
		with("models.image-search.location=" + file, "models[two.onnx].location=jar:" + jar.toUri() + "!/two.onnx",
				"models[two.onnx].tenant=search")
			.withPropertyValues("cuda.pool.simulated.count=2")
			.withInitializer((context) -> context.getEnvironment()
				.getPropertySources()
				.addFirst(new SystemEnvironmentPropertySource("test-systemEnvironment",
						Map.of("CUDA_POOL_GUESTS_ONNXRUNTIME_MODELS_IMAGESEARCH_DEVICE", "1"))))
			.run((context) -> {
				OnnxModels models = context.getBean(OnnxModels.class);
				assertThat(models.all()).hasSize(2);
				check(models.require("image-search"), 1, 5);
				assertThat(models.require("image-search").pool().id()).isOne();
				check(models.require("two.onnx"), 2, 5);
				assertThat(chargedToSearch(models.require("two.onnx"))).isPositive();
			});
	}

	@Test
	void aDeclaredFileFindsItsExternalData(@TempDir Path folder) throws IOException {
		Files.write(folder.resolve("weights.bin"), new byte[TestModel.WIDTH * Float.BYTES]);
		Proto zeros = new Proto().number(1, TestModel.WIDTH)
			.number(1, 1)
			.number(2, Proto.FLOAT)
			.text(8, "zeros")
			.message(13, new Proto().text(1, "location").text(2, "weights.bin"))
			.number(14, 1);
		Path file = Files.write(folder.resolve("m.onnx"),
				Proto.graph()
					.input("x", TestModel.WIDTH)
					.message(5, zeros)
					.node("MatMul", "y", Map.of(), "x", "zeros")
					.output("y", 1)
					.toModel());
		with("models.m.location=" + file.toUri())
			.run((context) -> check(context.getBean(OnnxModels.class).require("m"), 0, 5));
	}

	@ParameterizedTest
	@ValueSource(strings = { "embedding-model", "embeddingModel" })
	void aSessionIsNamedAfterItsBeanAndTakesThatNamesOptions(String key) {
		with("adopt=all", "models." + key + ".tenant=search", "models." + key + ".spillable=true")
			.withBean("embeddingModel", Owner.class)
			.run((context) -> {
				OnnxModel model = context.getBean(OnnxModels.class).require("embeddingModel");
				context.getBean(Owner.class).check();
				assertThat(chargedToSearch(model)).isPositive();
				assertThat(Internals.engine(model.pool()).groups.count()).isOne();
			});
	}

	@Test
	void theNameIsThatOfTheInnermostBeanAlsoAfterOneHasFailed() {
		with("adopt=all").withUserConfiguration(Nested.class).run((context) -> {
			try (Owner first = context.getBean("prototype", Owner.class);
					Owner second = context.getBean("alias", Owner.class);
					Owner outside = new Owner()) {
				Stream.of(first, second, outside).forEach(Owner::check);
				assertThat(names(context)).containsExactlyInAnyOrder("inner", "outer", "prototype", "prototype",
						"session");
			}
		});
	}

	@Test
	void postProcessorsSessionsAreAdoptedWithTheProperties() {
		for (Class<?> early : List.of(EarlyFactoryProcessor.class, EarlyBeanProcessor.class)) {
			with("adopt=all", "models.early.tenant=search").withBean("early", early)
				.run((context) -> assertThat(chargedToSearch(context.getBean(OnnxModels.class).require("early")))
					.isPositive());
		}
	}

	@Test
	void onlyTheChosenSessionsAreAdopted() {
		for (String adopt : List.of("adopt=none", "adopt=cuda")) {
			with("enabled=true", adopt).withBean(Owner.class).run((context) -> assertThat(names(context)).isEmpty());
		}
	}

	@ParameterizedTest
	@ValueSource(classes = { OwnPools.class, OwnModels.class, EarlyDependency.class, EarlyArgument.class })
	void aSessionThatThePoolsOrTheModelsNeedStaysOutsideWithOneWarning(Class<?> beans) {
		try (LogCapture log = new LogCapture()) {
			with("adopt=all").withUserConfiguration(beans).withBean("later", Owner.class).run((context) -> {
				context.getBean("probe", Owner.class).check();
				assertThat(names(context)).containsExactly("later");
			});
			assertThat(log.text()).containsOnlyOnce("stays outside the pool")
				.contains("session 'probe' stays outside the pool, because it is created before");
		}
	}

	@Test
	void deviceAllPutsDeclaredAndAdoptedModelsOnEveryDevice(@TempDir Path folder) throws IOException {
		Path file = Files.write(folder.resolve("one.onnx"), TestModel.bytes(1));
		with("adopt=all", "models.m.location=" + file, "models.m.device=all", "models.owner.device=ALL")
			.withPropertyValues("cuda.pool.simulated.count=3", "cuda.pool.device-ids=0,2")
			.withBean("owner", Owner.class)
			.run((context) -> {
				OnnxModels models = context.getBean(OnnxModels.class);
				assertThat(models.all()).hasSize(2)
					.allSatisfy((model) -> assertThat(model.pools()).map(DevicePool::id).containsExactly(0, 2));
				context.getBean(CudaPools.class).require(0).drain();
				check(models.require("m"), 1, 5);
				context.getBean(Owner.class).check();
			});
	}

	@Test
	void anOwnerIsDestroyedWhileItsModelIsOpen() {
		List<String> open = new ArrayList<>();
		AtomicReference<OnnxModels> models = new AtomicReference<>();
		with("adopt=all").withBean("owner", Owner.class, () -> new Owner() {
			@Override
			public void close() throws OrtException {
				models.get().all().forEach((model) -> open.add(model.name()));
				super.close();
			}
		}).run((context) -> models.set(context.getBean(OnnxModels.class)));
		assertThat(open).containsExactly("owner");
	}

	@Test
	void adoptionPausesAndEndsWithTheContextAlsoWhenStartUpFails() {
		List<Adoption> others = List.copyOf(Adoptions.ALL.open);
		with("adopt=all").run((context) -> {
			context.stop();
			assertThat(Adoptions.ALL.open).containsExactlyElementsOf(others);
			context.start();
			assertThat(Adoptions.ALL.open).hasSize(others.size() + 1);
		});
		with("adopt=all", "models.m.location=none.onnx").run((context) -> assertThat(context).hasFailed());
		with("adopt=all").withBean(String.class, () -> {
			throw new IllegalStateException("broken");
		}).run((context) -> assertThat(context).hasFailed());
		assertThat(Adoptions.ALL.open).containsExactlyElementsOf(others);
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
						.contains("models=[{name=ranker, usedBytes=" + weights + ", runs=1")
						.contains("lanes=1,", "waiting=0, replays={enabled=false,", "meanRunSeconds=");
					assertThat(registry.get("cuda.pool.model.lanes").gauge().value()).isOne();
					assertThat(registry.get("cuda.pool.model.waiting").gauge().value()).isZero();
					assertThat(registry.get("cuda.pool.model.run.time").functionTimer().mean(TimeUnit.SECONDS))
						.isPositive();
				}
				assertThat(registry.find("cuda.pool.model.used").gauges()).isEmpty();
			});
	}

	private ApplicationContextRunner with(String... settings) {
		return this.plain.withPropertyValues("cuda.pool.tenants.search.limit=1GiB")
			.withPropertyValues(Stream.of(settings).map((setting) -> PREFIX + setting).toArray(String[]::new));
	}

	private static List<String> names(BeanFactory context) {
		return context.getBean(OnnxModels.class).all().stream().map(OnnxModel::name).toList();
	}

	private static long chargedToSearch(OnnxModel model) {
		return model.pool().stats().tenants().get(0).usedBytes();
	}

	/** Creates a session of its own, as a library would. */
	static class Owner implements AutoCloseable {

		private final OrtSession session;

		Owner() {
			try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
				this.session = OrtEnvironment.getEnvironment().createSession(TestModel.bytes(3), options);
			}
			catch (OrtException ex) {
				throw new IllegalStateException(ex);
			}
		}

		void check() {
			try (OnnxTensor input = TestModel.tensor(5);
					OrtSession.Result result = this.session.run(Map.of("x", input))) {
				assertThat(TestModel.valuesOf(result)).isEqualTo(TestModel.answer(3, 5));
			}
			catch (OrtException ex) {
				throw new AssertionError(ex);
			}
		}

		@Override
		public void close() throws OrtException {
			this.session.close();
		}

	}

	static class EarlyBeanProcessor extends Owner implements BeanPostProcessor {

	}

	static class EarlyFactoryProcessor extends Owner implements BeanFactoryPostProcessor {

		@Override
		public void postProcessBeanFactory(ConfigurableListableBeanFactory factory) {
			check();
		}

	}

	@Configuration(proxyBeanMethods = false)
	static class Nested {

		@Bean
		Owner outer(BeanFactory beans) {
			beans.getBean("inner", Owner.class).check();
			assertThatExceptionOfType(BeansException.class).isThrownBy(() -> beans.getBean("broken"));
			return new Owner();
		}

		@Bean
		@Lazy
		Owner inner() {
			return new Owner();
		}

		@Bean
		@Lazy
		@SuppressWarnings("DoNotCallSuggester")
		Owner broken() {
			throw new IllegalStateException("broken");
		}

		@Bean({ "prototype", "alias" })
		@Scope("prototype")
		Owner prototype() {
			return new Owner();
		}

	}

	@Configuration(proxyBeanMethods = false)
	static class OwnPools {

		@Bean
		Owner probe() {
			return new Owner();
		}

		@Bean
		@DependsOn("probe")
		CudaPools pools() {
			CudaPools pools = CudaPools.builder(SimulatedDriver.create()).build();
			pools.addDevice(0, PoolSettings.defaults());
			return pools;
		}

	}

	@Configuration(proxyBeanMethods = false)
	static class OwnModels {

		@Bean
		@Lazy
		Owner probe() {
			return new Owner();
		}

		@Bean
		OnnxModels models(CudaPools pools, Owner probe) {
			return new OnnxModels(pools);
		}

	}

	/** As a post-processor, the probe is made before anything asks for the pools. */
	@Configuration(proxyBeanMethods = false)
	static class EarlyDependency {

		@Bean
		static EarlyBeanProcessor probe() {
			return new EarlyBeanProcessor();
		}

		@Bean
		@DependsOn("probe")
		CudaPools pools() {
			return new OwnPools().pools();
		}

	}

	@Configuration(proxyBeanMethods = false)
	static class EarlyArgument {

		@Bean
		static EarlyBeanProcessor probe() {
			return new EarlyBeanProcessor();
		}

		@Bean
		CudaPools pools(EarlyBeanProcessor probe) {
			return new OwnPools().pools();
		}

	}

}
