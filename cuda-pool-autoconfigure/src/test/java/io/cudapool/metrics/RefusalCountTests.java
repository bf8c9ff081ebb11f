package io.cudapool.metrics;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.Stream;

import io.cudapool.CudaScope;
import io.cudapool.CudaStream;
import io.cudapool.DeviceAllocator;
import io.cudapool.DevicePool;
import io.cudapool.MemorySize;
import io.cudapool.ScopeSpec;
import io.cudapool.SpillGroup;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.support.Rig;
import io.cudapool.typed.ElementType;
import io.cudapool.typed.ManagedMemory;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.entry;

class RefusalCountTests {

	private static final int UNKNOWN_ERROR = 999;

	private final MeterRegistry registry = new SimpleMeterRegistry();

	private final Rig rig = new Rig(SimulatedDriver.create(),
			Rig.limited(64 * MIB)
				.withAcquireTimeout(Duration.ofMinutes(1))
				.withTenant("search", MemorySize.ZERO, MemorySize.of("100%")));

	private final DevicePool pool = this.rig.pool;

	private final DeviceAllocator tenant = this.pool.tenant("search");

	private final ScopeSpec scope = this.rig.pools.scope().tenant("search").reserve(MIB);

	@BeforeEach
	void bind() {
		new CudaPoolMetrics(this.rig.pools).bindTo(this.registry);
	}

	@AfterEach
	void close() {
		this.rig.close();
	}

	@ParameterizedTest
	@ValueSource(booleans = { false, true })
	void eachRefusalOfADrainingOrFailedDeviceCountsOnce(boolean failed) {
		SpillGroup group = this.tenant.createSpillGroup("index");
		CudaStream stream = this.pool.defaultStream();
		if (failed) {
			fault();
		}
		else {
			this.pool.drain();
		}
		List<ThrowingCallable> requests = List.of(() -> this.tenant.allocate(MIB), () -> this.tenant.tryAllocate(MIB),
				() -> this.tenant.acquire(MIB),
				() -> unwrap(this.tenant.acquireAsync(stream, MIB, Duration.ofMinutes(1))), this.scope::open,
				() -> this.scope.call((open) -> open.allocate(MIB)), this.scope.using(group)::open,
				() -> unwrap(this.scope.callAsync(CompletableFuture::completedFuture)), () -> group.allocate(MIB));
		for (int made = 1; made <= requests.size(); made++) {
			assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(requests.get(made - 1));
			assertCounted(made);
		}
		assertThat(causes("device")).contains(entry(failed ? "device-failed" : "draining", (double) requests.size()));
	}

	@Test
	void eachRequestThatFailsOnADriverErrorCountsOnce() {
		SpillGroup group = this.tenant.createSpillGroup("index");
		ScopeSpec plain = this.rig.pools.scope().tenant("search");
		List<ThrowingCallable> requests = List.of(() -> this.tenant.allocate(MIB), () -> this.tenant.tryAllocate(MIB),
				() -> this.tenant.acquire(MIB),
				() -> unwrap(this.tenant.acquireAsync(this.pool.defaultStream(), MIB, Duration.ofMinutes(1))),
				this.scope::open, () -> this.scope.run(CudaScope::stream),
				() -> unwrap(this.scope.callAsync(CompletableFuture::completedFuture)), () -> group.allocate(MIB),
				() -> plain.run((open) -> open.allocate(MIB)), () -> plain.run((open) -> this.tenant.allocate(MIB)),
				() -> unwrap(plain.callAsync((open) -> CompletableFuture.completedFuture(open.allocate(MIB)))), () -> {
					try (CudaScope open = plain.open()) {
						open.allocate(MIB);
					}
				});
		for (int made = 1; made <= requests.size(); made++) {
			this.rig.simulator().failNext("createPage", UNKNOWN_ERROR);
			assertThatExceptionOfType(CudaDriverException.class).isThrownBy(requests.get(made - 1));
			assertCounted(made);
		}
		assertThat(causes("device")).containsOnly(entry("driver-error", (double) requests.size()));
	}

	@Test
	void aScopeCountsADriverErrorThatItsWorkWrapsAndNoErrorOfTheWorksOwn() {
		assertThatIllegalStateException().isThrownBy(() -> this.scope.run((open) -> {
			throw new IllegalStateException("The application's own");
		}));
		assertCounted(0);
		assertThatIllegalStateException().isThrownBy(() -> this.scope.run((open) -> {
			throw new IllegalStateException(new CudaDriverException("cuLaunchKernel", UNKNOWN_ERROR, "unknown"));
		}));
		assertCounted(1);
	}

	@Test
	void aScopeThatMeetsARuinedDeviceInItsWorkAndAgainAtItsEndCountsOnce() {
		assertThatExceptionOfType(CudaPoolException.class).isThrownBy(() -> {
			try (CudaScope open = this.scope.open()) {
				this.rig.simulator().injectStickyError(0);
				open.allocate(256);
			}
		});
		assertCounted(1);
	}

	@Test
	void eachAsynchronousScopeThatOneFaultEndsCounts() {
		Queue<SimulatedDriver.Hold> holds = new ConcurrentLinkedQueue<>();
		List<CompletableFuture<Boolean>> calls = Stream.generate(() -> this.scope.callAsync((open) -> {
			SimulatedDriver.Hold hold = this.rig.simulator().hold(open.stream().handle());
			open.allocate(256);
			holds.add(hold);
			return CompletableFuture.completedFuture(true);
		})).limit(3).toList();
		Rig.until(() -> holds.size() == calls.size());
		this.rig.simulator().injectStickyError(0);
		holds.forEach(SimulatedDriver.Hold::close);
		calls.forEach((call) -> assertThatExceptionOfType(CudaPoolException.class).isThrownBy(() -> unwrap(call)));
		assertCounted(calls.size());
	}

	@Test
	void eachRequestThatNamesARemovedTenantCountsOnce() {
		SpillGroup group = this.tenant.createSpillGroup("index");
		this.pool.allocate(64 * MIB);
		CompletableFuture<?> waiter = this.tenant.acquireAsync(this.pool.defaultStream(), MIB, Duration.ofMinutes(1));
		Rig.until(() -> this.pool.stats().waiting() == 1);
		this.pool.removeTenant("search");
		List<ThrowingCallable> requests = List.of(() -> unwrap(waiter), () -> this.tenant.allocate(MIB),
				() -> this.tenant.acquire(MIB), () -> this.pool.tenant("search").allocate(MIB),
				() -> unwrap(this.tenant.acquireAsync(this.pool.defaultStream(), MIB, Duration.ofMinutes(1))),
				this.scope::open, () -> this.scope.run(CudaScope::stream),
				() -> unwrap(this.scope.callAsync(CompletableFuture::completedFuture)), () -> group.allocate(MIB));
		for (int made = 1; made <= requests.size(); made++) {
			assertThatIllegalArgumentException().isThrownBy(requests.get(made - 1));
			assertThat(causes("device")).containsOnly(entry("unknown-tenant", (double) made));
		}
	}

	@Test
	void aShortageCountsOnceUnderItsReason() {
		assertThatExceptionOfType(CudaOutOfMemoryException.class)
			.isThrownBy(() -> this.scope.run((open) -> open.allocate(65 * MIB)));
		assertCounted(1);
		assertThat(causes("device")).containsOnly(entry("too-large", 1.0));
	}

	@Test
	void pinnedAndManagedRequestsCountTheirDriverErrors() {
		this.rig.simulator().failNext("allocatePinned", UNKNOWN_ERROR);
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> this.rig.pools.pinned().allocate(MIB));
		this.rig.simulator().failNext("allocateManaged", UNKNOWN_ERROR);
		assertThatExceptionOfType(CudaDriverException.class)
			.isThrownBy(() -> this.scope.run((open) -> ManagedMemory.allocate(this.pool, ElementType.F32, 1)));
		assertThat(List.of("pinned", "managed", "device")).map(this::causes)
			.containsExactly(Map.of("driver-error", 1.0), Map.of("driver-error", 1.0), Map.of());
	}

	@Test
	void theWaitersOfADeviceThatFailsCountOnce() {
		CudaStream stream = this.pool.defaultStream();
		this.pool.allocate(64 * MIB);
		List<CompletableFuture<?>> waiters = List.of(Rig.inThread(() -> this.tenant.acquire(MIB)),
				this.tenant.acquireAsync(stream, MIB, Duration.ofMinutes(1)), Rig.inThread(this.scope::open),
				this.scope.callAsync(CompletableFuture::completedFuture));
		Rig.until(() -> this.pool.stats().waiting() == waiters.size());
		fault();
		waiters.forEach((waiter) -> assertThatExceptionOfType(DeviceUnavailableException.class)
			.isThrownBy(() -> unwrap(waiter)));
		assertCounted(waiters.size());
	}

	@Test
	void whatADrainLetsFinishIsNotCounted() {
		this.scope.run((open) -> {
			this.pool.drain();
			open.allocate(8 * MIB);
		});
		assertCounted(0);
	}

	@Test
	void pinnedAndManagedRequestsCountUnderTheirOwnKind() {
		this.rig.pools.pinned().allocate(MIB).close();
		fault();
		assertThatExceptionOfType(DeviceUnavailableException.class)
			.isThrownBy(() -> this.rig.pools.pinned().allocate(MIB));
		assertThatExceptionOfType(DeviceUnavailableException.class)
			.isThrownBy(() -> ManagedMemory.allocate(this.pool, ElementType.F32, 1));
		assertThat(List.of("pinned", "managed", "device")).map(this::failed).containsExactly(1.0, 1.0, 0.0);
	}

	private void fault() {
		CudaStream stream = this.pool.createStream();
		this.rig.simulator().injectStickyError(0);
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(stream::synchronize);
	}

	private static void unwrap(CompletableFuture<?> future) throws Throwable {
		try {
			future.get(1, TimeUnit.MINUTES);
		}
		catch (ExecutionException ex) {
			throw ex.getCause();
		}
	}

	private void assertCounted(long count) {
		assertThat(failed("device")).isEqualTo((double) count);
		assertThat(this.pool.stats().failures()).isEqualTo(count);
		assertThat(this.pool.stats().tenants().get(0).failures()).isEqualTo(count);
	}

	private Map<String, Double> causes(String kind) {
		return this.registry.get("cuda.pool.failures")
			.tag("kind", kind)
			.functionCounters()
			.stream()
			.filter((counter) -> counter.count() > 0)
			.collect(Collectors.toMap((counter) -> counter.getId().getTag("cause"), FunctionCounter::count));
	}

	private double failed(String kind) {
		return this.registry.get("cuda.pool.allocations")
			.tags("kind", kind, "result", "failed")
			.functionCounter()
			.count();
	}

}
