package io.cudapool.actuate;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

import io.cudapool.BlockInfo;
import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;
import io.cudapool.DeviceStats;
import io.cudapool.Internals;
import io.cudapool.SpillGroup;
import io.cudapool.TenantStats;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.support.IdleModel;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.tuple;

/**
 * What the page draws stays small, however large the pool or old the process.
 */
@SuppressWarnings("unchecked")
class PageDataTests {

	@ParameterizedTest
	@ValueSource(ints = { 0, 1, 500, 100_000 })
	void aMapHasFewSpansAndEveryByte(int count) {
		Random random = new Random(count);
		List<BlockInfo> blocks = new ArrayList<>();
		for (int i = 0; i < count; i++) {
			long size = (i % 200 == 7) ? 1L << 32 : 256L << random.nextInt(12);
			blocks.add(new Block((long) i << 33, size, size, BlockInfo.State.values()[random.nextInt(3)], 0,
					"block " + i, null));
		}
		List<Map<String, Object>> spans = (List<Map<String, Object>>) MemoryMap.of(blocks).get("spans");
		assertThat(spans).hasSizeLessThanOrEqualTo(2 * MemoryMap.GRAINS + 1);
		int first = 0;
		for (Map<String, Object> span : spans) {
			List<BlockInfo> own = blocks.subList(first, first + (int) span.get("count"));
			assertThat(span.get("address")).isEqualTo("0x" + Long.toHexString(own.get(0).address()));
			assertThat(span.get("label")).isEqualTo((own.size() == 1) ? "block " + first : null);
			assertThat(own.size() == 1 || own.stream().allMatch((block) -> block.sizeBytes() < 1L << 32))
				.as("A large block is a span alone")
				.isTrue();
			for (BlockInfo.State state : BlockInfo.State.values()) {
				assertThat(span.get(state + "Bytes")).isEqualTo(
						own.stream().filter((one) -> one.state() == state).mapToLong(BlockInfo::sizeBytes).sum());
			}
			first += own.size();
		}
		assertThat(first).isEqualTo(count);
	}

	@Test
	void historyKeepsTheLatestSamplesOldestFirst() {
		try (CudaPools pools = CudaPools.create(SimulatedDriver.create())) {
			DevicePool pool = pools.pools().get(0);
			UsageHistory history = new UsageHistory(pools);
			for (int i = 0; i < UsageHistory.MOST_SAMPLES; i++) {
				history.sample();
			}
			try (DeviceBuffer buffer = pool.allocate(4096)) {
				history.sample();
				List<List<Long>> samples = (List<List<Long>>) history.describe().get("0");
				assertThat(samples).hasSize(UsageHistory.MOST_SAMPLES);
				assertThat(samples.get(0)).endsWith(0L, 0L, pool.stats().limitBytes());
				assertThat(samples.get(samples.size() - 1)).endsWith(buffer.sizeBytes(), pool.stats().cachedBytes(),
						pool.stats().limitBytes());
			}
		}
	}

	@Test
	void aRefusalIsRecentForAMinuteWhateverIsReset() {
		try (CudaPools pools = CudaPools.create(SimulatedDriver.create())) {
			AtomicLong clock = new AtomicLong();
			LastMinute minute = new LastMinute(pools, clock::get);
			Supplier<Long> tooLarge = () -> ((Map<String, Map<String, Long>>) minute.describe().get("0"))
				.get("failures")
				.get("too-large");
			Runnable refuse = () -> assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> pools.allocate(0, 1L << 40));
			refuse.run();
			minute.sample();
			pools.resetStats();
			clock.set(LastMinute.WINDOW.toNanos() - 1);
			refuse.run();
			assertThat(tooLarge.get()).isEqualTo(2);
			minute.sample();
			clock.incrementAndGet();
			assertThat(tooLarge.get()).isOne();
			clock.addAndGet(LastMinute.WINDOW.toNanos());
			assertThat(tooLarge.get()).isZero();
		}
	}

	/**
	 * The labels add up to 500,500, which is more than was used if they grew meanwhile.
	 */
	@ParameterizedTest
	@ValueSource(longs = { 0, 1500, 400_000, 500_500, 600_000 })
	void holdersAreFewAndAddUpToTheUsedBytes(long used) {
		Map<String, Long> labels = LongStream.rangeClosed(1, 1000)
			.boxed()
			.collect(Collectors.toMap((bytes) -> "label " + bytes, (bytes) -> bytes));
		List<Map<String, Object>> rows = Holders.of(used, labels, List.of(), Set.of());
		assertThat(rows).hasSizeLessThanOrEqualTo(Holders.MOST_NAMED + 2);
		assertThat(rows.stream().mapToLong((row) -> (long) row.get("usedBytes")).sum()).isEqualTo(used);
		assertThat(rows.stream().anyMatch((row) -> row.get("kind").equals("unlabelled"))).isEqualTo(used > 500_500);
	}

	@Test
	void aModelHoldsItsLabelAndItsGroupAndASpilledGroupHoldsNothing() {
		try (CudaPools pools = CudaPools.create(SimulatedDriver.create())) {
			DevicePool pool = pools.pools().get(0);
			Internals.engine(pool).models.add("bert", new IdleModel());
			pool.createSpillGroup("bert").allocate(4 << 20).label("weights");
			SpillGroup away = pool.createSpillGroup("away");
			away.allocate(2 << 20);
			away.spill();
			try (DeviceBuffer scratch = pool.allocate(1 << 20).label("bert")) {
				assertThat(new CudaPoolEndpoint(pools).device("0").get("holders")).isEqualTo(
						List.of(Map.of("kind", "model", "name", "bert", "usedBytes", (4 << 20) + scratch.sizeBytes())));
			}
		}
	}

	@Test
	void theCardsMemoryIsLeftOutWhenTheDriverCannotTellIt() {
		SimulatedDriver driver = SimulatedDriver.create();
		try (CudaPools pools = CudaPools.create(driver)) {
			CudaPoolEndpoint endpoint = new CudaPoolEndpoint(pools);
			assertThat(endpoint.device("0")).doesNotContainKeys("outsideBytes", "cardFreeBytes");
			assertThat(driver.everHadContext(0)).isFalse();
			pools.allocate(0, 64 << 20).close();
			driver.occupy(0, 1 << 30);
			assertThat(endpoint.device("0")).containsEntry("outsideBytes", 1L << 30)
				.containsEntry("cardFreeBytes", (15L << 30) - (64 << 20));
			driver.injectStickyError(0);
			assertThat(endpoint.device("0")).containsKey("usedBytes").doesNotContainKey("outsideBytes");
			assertThat(endpoint.device("0")).containsEntry("state", "failed");
		}
	}

	@Test
	void aFailedDeviceRefusesWhatItCannotDoAndIsLeftOutOfAll() {
		SimulatedDriver driver = SimulatedDriver.builder().devices(2).build();
		try (CudaPools pools = CudaPools.create(driver)) {
			CudaPoolEndpoint endpoint = new CudaPoolEndpoint(pools);
			pools.allocate(0, 256).close();
			driver.injectStickyError(0);
			endpoint.device("0");
			for (Action action : List.of(Action.DRAIN, Action.RESUME, Action.SPILL, Action.TRIM, Action.EMPTY_CACHE)) {
				assertThatExceptionOfType(DeviceUnavailableException.class)
					.isThrownBy(() -> endpoint.perform("0", action))
					.withMessageContaining("Device 0 has failed");
			}
			assertThat(endpoint.perform("all", Action.DRAIN)).containsEntry("failedDevices", List.of(0));
			assertThat(pools.pools()).map(DevicePool::state).containsExactly(DeviceState.FAILED, DeviceState.DRAINING);
		}
	}

	@Test
	void aTenantIsFoundHoweverItIsSpeltAndOnWhicheverDevice() {
		try (CudaPools pools = CudaPools.create(SimulatedDriver.builder().devices(2).build())) {
			CudaPoolEndpoint endpoint = new CudaPoolEndpoint(pools);
			endpoint.perform("1", Action.SET_TENANT, " acme-eu ", "0", "1GiB");
			assertThat(endpoint.perform("all", Action.SET_TENANT, "Acme_EU", "0", "25percent")).containsEntry("tenant",
					"acme-eu");
			assertThat(pools.stats().devices()).flatMap(DeviceStats::tenants)
				.extracting(TenantStats::name, TenantStats::limitBytes)
				.containsExactly(tuple("acme-eu", 4L << 30), tuple("acme-eu", 4L << 30));
			endpoint.perform("all", Action.REMOVE_TENANT, "ACMEEU");
			assertThat(pools.stats().devices()).flatMap(DeviceStats::tenants).isEmpty();
		}
	}

	private record Block(long address, long sizeBytes, long requestedBytes, State state, long streamHandle,
			String label, String tenant) implements BlockInfo {
	}

}
