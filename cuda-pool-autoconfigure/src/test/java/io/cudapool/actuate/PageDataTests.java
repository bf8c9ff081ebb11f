package io.cudapool.actuate;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;

import io.cudapool.BlockInfo;
import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.driver.simulated.SimulatedDriver;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.openjdk.jmh.annotations.State;

import static org.assertj.core.api.Assertions.assertThat;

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

	private record Block(long address, long sizeBytes, long requestedBytes, State state, long streamHandle,
			String label, String tenant) implements BlockInfo {
	}

}
