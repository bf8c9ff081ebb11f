package io.cudapool.metrics;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;

import io.cudapool.CudaPools;
import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.ScopeSpec;
import io.cudapool.SpillGroup;
import io.cudapool.autoconfigure.CudaPoolAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolMetricsAutoConfiguration;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.admission.WaitingRequests;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Observer;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.guest.onnx.OnnxModel;
import io.cudapool.guest.onnx.OnnxModels;
import io.cudapool.guest.onnx.TestModel;
import io.cudapool.support.Observations;
import io.cudapool.support.Rig;
import io.micrometer.common.KeyValue;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.observation.DefaultMeterObservationHandler;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.prometheusmetrics.PrometheusConfig;
import io.micrometer.prometheusmetrics.PrometheusMeterRegistry;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.catchThrowable;

class CudaPoolObservationsTests {

	/** A wait is made to last this long at least. */
	private static final long WAIT_MILLIS = 20;

	private final ObservationRegistry registry = ObservationRegistry.create();

	private final List<Observation.Context> stopped = new CopyOnWriteArrayList<>();

	private final Rig rig = new Rig(SimulatedDriver.builder().devices(2).build(),
			Rig.limited(64 * MIB)
				.withAcquireTimeout(Duration.ofMinutes(1))
				.withTenant("search", MemorySize.ZERO, MemorySize.of("100%")));

	private final ScopeSpec search = this.rig.pools.scope().device(0).tenant("search");

	private final CudaPoolObservations observations = CudaPoolObservations.start(this.rig.pools, this.registry);

	@BeforeEach
	void listen() {
		Observations.onStop(this.registry, this.stopped::add);
	}

	@AfterEach
	void close() {
		this.rig.close();
		assertThat(this.registry.getCurrentObservation()).isNull();
	}

	@Test
	void aTenantsTimersGoWithItEvenIfAScopeOutlastsIt() {
		MeterRegistry meters = new SimpleMeterRegistry();
		this.registry.observationConfig().observationHandler(new DefaultMeterObservationHandler(meters));
		try (CudaPoolMetrics metrics = new CudaPoolMetrics(this.rig.pools)) {
			metrics.bindTo(meters);
			ScopeSpec anywhere = this.rig.pools.scope().tenant("search");
			Rig.get(anywhere.callAsync((scope) -> CompletableFuture.completedFuture(1)));
			this.search.open().close();
			anywhere.device(1).open().close();
			CudaScope late = anywhere.device(1).open();
			this.rig.pools.require(0).removeTenant("search");
			assertThat(meters.find("cuda.pool.scope").tag("device", "0").meters()).isEmpty();
			assertThat(meters.find("cuda.pool.scope").tag("device", "1").meters()).isNotEmpty();
			this.rig.pools.require(1).removeTenant("search");
			late.close();
			assertThat(meters.getMeters()).noneMatch((meter) -> "search".equals(meter.getId().getTag("tenant")));
			this.rig.pools.require(0).setTenant("search", MemorySize.ZERO, MemorySize.of("100%"));
			this.search.open().close();
			assertThat(meters.get("cuda.pool.scope").tag("tenant", "search").timer().count()).isOne();
		}
	}

	@Test
	void removingATenantFindsEvenItsOlderTimersWithoutListingTheMeters() {
		AtomicInteger listings = new AtomicInteger();
		MeterRegistry meters = new SimpleMeterRegistry() {

			@Override
			public List<Meter> getMeters() {
				listings.incrementAndGet();
				return super.getMeters();
			}

		};
		this.registry.observationConfig().observationHandler(new DefaultMeterObservationHandler(meters));
		this.search.open().close();
		try (CudaPoolMetrics metrics = new CudaPoolMetrics(this.rig.pools)) {
			metrics.bindTo(meters);
			this.rig.pools.require(0).removeTenant("search");
			assertThat(listings).hasValue(0);
			assertThat(meters.find("cuda.pool.scope").meters()).isEmpty();
		}
	}

	@Test
	void aScopeIsAChildOfItsCallerAndTheParentOfItsWork() {
		Observation request = Observation.start("request", this.registry);
		Observation inside = request.scoped(() -> this.search.label("blur").reserve(MIB).call((scope) -> {
			scope.allocate(8 * MIB);
			return this.registry.getCurrentObservation();
		}));
		assertThat(inside.getContext()).isSameAs(only());
		assertThat(only().getName()).isEqualTo("cuda.pool.scope");
		assertThat(only().getParentObservation()).isSameAs(request);
		assertThat(only().getError()).isNull();
		assertThat(only().getLowCardinalityKeyValues()).containsExactlyInAnyOrder(KeyValue.of("type", "blocking"),
				KeyValue.of("device", "0"), KeyValue.of("tenant", "search"), KeyValue.of("model", "none"));
		assertThat(only().getHighCardinalityKeyValues()).containsExactlyInAnyOrder(KeyValue.of("label", "blur"),
				KeyValue.of("waited.ms", "0.000"));
	}

	@Test
	void anAsynchronousScopeKeepsItsParentAcrossThreadsAndEndsBeforeItsFuture() {
		Observation request = Observation.start("request", this.registry);
		this.rig.pools.require(0).drain();
		CompletableFuture<Observation> entered = new CompletableFuture<>();
		CompletableFuture<Boolean> stage = new CompletableFuture<>();
		CompletableFuture<Integer> stoppedByThen = request.scoped(() -> this.rig.pools.callAsync((scope) -> {
			entered.complete(this.registry.getCurrentObservation());
			return stage;
		})).thenApply((result) -> this.stopped.size());
		Observation inside = Rig.get(entered);
		assertThat(this.stopped).isEmpty();
		stage.complete(true);
		assertThat(Rig.get(stoppedByThen)).isOne();
		assertThat(inside.getContext()).isSameAs(only());
		assertThat(only().getParentObservation()).isSameAs(request);
		assertThat(only().getLowCardinalityKeyValues()).containsExactlyInAnyOrder(KeyValue.of("type", "async"),
				KeyValue.of("device", "1"), KeyValue.of("tenant", "none"), KeyValue.of("model", "none"));
	}

	@Test
	void anOpenScopeEndsOnceOnTheThreadThatClosesIt() {
		Observation request = Observation.start("request", this.registry);
		CudaScope scope = request.scoped(() -> this.search.open());
		assertThat(this.stopped).isEmpty();
		Rig.inThreads(2, (thread) -> scope.close());
		assertThat(only().getParentObservation()).isSameAs(request);
	}

	@Test
	void everyKindOfWaitIsReported() throws InterruptedException {
		SpillGroup group = this.rig.pool.createSpillGroup("index");
		group.allocate(2 * MIB);
		List<Supplier<CompletableFuture<?>>> requests = List.of(
				() -> Rig.inThread(() -> this.search.call((scope) -> scope.allocate(MIB))),
				() -> Rig.inThread(() -> this.search.reserve(MIB).call((scope) -> true)),
				() -> Rig.inThread(() -> this.search.using(group).call((scope) -> true)),
				() -> this.search.reserve(MIB).callAsync(CompletableFuture::completedFuture),
				() -> this.search.using(group).callAsync(CompletableFuture::completedFuture));
		for (Supplier<CompletableFuture<?>> request : requests) {
			assertWaitIsReported(this.rig.pool.acquire(64 * MIB), request);
		}
	}

	private void assertWaitIsReported(DeviceBuffer obstacle, Supplier<CompletableFuture<?>> request)
			throws InterruptedException {
		this.stopped.clear();
		CompletableFuture<?> result = request.get();
		// A request that is served at once counts too, until its first try is over.
		Rig.until(() -> this.rig.pool.stats().waiting() == 1
				&& !WaitingRequests.of(Internals.engine(this.rig.pool).waiters).isEmpty());
		// Asynchronous scopes open one at a time, so the one above has begun to wait by
		// now.
		Rig.get(this.rig.pools.scope()
			.tenant("unknown")
			.callAsync(CompletableFuture::completedFuture)
			.exceptionally((ex) -> null));
		Thread.sleep(WAIT_MILLIS);
		obstacle.close();
		Rig.get(result);
		assertThat(Double.parseDouble(only().getHighCardinalityKeyValue("waited.ms").getValue()))
			.isGreaterThanOrEqualTo(WAIT_MILLIS);
	}

	@Test
	@Tag("onnx-runtime")
	@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
	void aModelsRunIsObservedAndItsRefusalCountsOnce() throws Exception {
		try (OnnxModels models = new OnnxModels(this.rig.pools)) {
			OnnxModel model = models.model("ranker").device(0).tenant("search").load(TestModel.bytes(2));
			Observation request = Observation.start("request", this.registry);
			assertWaitIsReported(this.rig.pool.acquire(62 * MIB), () -> Rig.inThread(() -> request.scopedChecked(() -> {
				TestModel.check(model, 2, TestModel.ROWS_PER_MIB);
				return true;
			})));
			assertThat(only().getParentObservation()).isSameAs(request);
			assertThat(only().getAllKeyValues()).contains(KeyValue.of("type", "model"), KeyValue.of("device", "0"),
					KeyValue.of("tenant", "search"), KeyValue.of("label", "ranker"));
			this.stopped.clear();
			this.rig.pool.resetStats();
			this.rig.pool.drain();
			assertThat(catchThrowable(() -> TestModel.check(model, 2, 1)))
				.isInstanceOf(DeviceUnavailableException.class)
				.isSameAs(only().getError());
			assertThat(this.rig.pool.stats().failures()).isOne();
		}
	}

	@Test
	@Tag("onnx-runtime")
	@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
	void aModelsTimersAreScrapedBesideTheScopesAndGoWithIt() throws Exception {
		PrometheusMeterRegistry meters = new PrometheusMeterRegistry(PrometheusConfig.DEFAULT);
		this.registry.observationConfig().observationHandler(DefaultMeterObservationHandler.builder(meters).build());
		try (CudaPoolMetrics metrics = new CudaPoolMetrics(this.rig.pools);
				OnnxModels models = new OnnxModels(this.rig.pools)) {
			metrics.bindTo(meters);
			this.search.open().close();
			OnnxModel first = models.model("ranker").device(0).load(TestModel.bytes(2));
			OnnxModel second = models.model("ranker").device(1).load(TestModel.bytes(2));
			TestModel.check(first, 2, 1);
			TestModel.check(second, 2, 1);
			assertThat(meters.scrape()).containsPattern("scope_seconds_count.*device=\"0\".*model=\"ranker\".* 1")
				.containsPattern("scope_seconds_count.*model=\"none\".* 1");
			first.close();
			assertThatIllegalStateException().isThrownBy(() -> TestModel.check(first, 2, 1));
			assertThat(meters.scrape()).doesNotContainPattern("device=\"0\".*ranker")
				.containsPattern("scope_seconds_count.*device=\"1\".*ranker");
			second.close();
			models.model("none").device(0).load(TestModel.bytes(2)).close();
			assertThat(meters.scrape()).doesNotContain("ranker").containsPattern("scope_seconds_count.*blocking");
			TestModel.check(models.model("ranker").device(0).load(TestModel.bytes(2)), 2, 1);
			assertThat(meters.get("cuda.pool.scope").tag("model", "ranker").timer().count()).isOne();
		}
	}

	@Test
	void failuresAndCancellationsAreErrors() {
		ScopeSpec tooLarge = this.search.reserve(65 * MIB);
		assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(tooLarge::open);
		assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> tooLarge.call((scope) -> true));
		Rig.get(tooLarge.callAsync(CompletableFuture::completedFuture).exceptionally((ex) -> null));
		assertThatIllegalStateException().isThrownBy(() -> this.search.run((scope) -> {
			throw new IllegalStateException();
		}));
		this.search.callAsync((scope) -> new CompletableFuture<>()).cancel(false);
		Rig.until(() -> this.stopped.size() == 5);
		this.rig.pool.drain();
		assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(this.search::open);
		assertThat(this.stopped).<Class<?>>map((context) -> context.getError().getClass())
			.containsExactly(CudaOutOfMemoryException.class, CudaOutOfMemoryException.class,
					CudaOutOfMemoryException.class, IllegalStateException.class, CancellationException.class,
					DeviceUnavailableException.class);
	}

	@Test
	void aHandlerThatThrowsDisturbsNoScope() {
		Observations.onStop(this.registry, (context) -> {
			throw new IllegalStateException("A broken handler");
		});
		assertThat(this.search.<Long>call((scope) -> scope.allocate(MIB).sizeBytes())).isEqualTo(MIB);
		assertThat(
				Rig.<Integer>get(this.search.reserve(MIB).callAsync((scope) -> CompletableFuture.completedFuture(1))))
			.isOne();
		assertThat(this.rig.pool.stats().usedBytes()).isZero();
	}

	@Test
	void aScopeThatNobodyWatchesHasNoObservation() {
		Supplier<Observed> observe = () -> Internals.engine(this.rig.pool)
			.observe(Observer.Type.BLOCKING, Internals.engine(this.rig.pool).tenants.anonymous, null);
		assertThat(observe.get()).isNotNull();
		this.observations.close();
		assertThat(observe.get()).isNull();
		this.registry.observationConfig().observationPredicate((name, context) -> false);
		for (ObservationRegistry silent : List.of(ObservationRegistry.NOOP, ObservationRegistry.create(),
				this.registry)) {
			CudaPoolObservations.start(this.rig.pools, silent);
			assertThat(observe.get()).isNull();
		}
	}

	@Test
	void anApplicationsRegistryIsUsedAndGivesATimer() {
		MeterRegistry meters = new SimpleMeterRegistry();
		this.registry.observationConfig().observationHandler(DefaultMeterObservationHandler.builder(meters).build());
		new ApplicationContextRunner().withPropertyValues("cuda.pool.driver=simulated")
			.withBean(ObservationRegistry.class, () -> this.registry)
			.withConfiguration(
					AutoConfigurations.of(CudaPoolAutoConfiguration.class, CudaPoolMetricsAutoConfiguration.class))
			.run((context) -> context.getBean(CudaPools.class).run((scope) -> scope.allocate(MIB)));
		assertThat(meters.get("cuda.pool.scope").tags("device", "0", "tenant", "none").timer().count()).isOne();
	}

	private Observation.Context only() {
		assertThat(this.stopped).hasSize(1);
		return this.stopped.get(0);
	}

}
