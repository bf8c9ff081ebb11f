package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;
import java.util.NavigableMap;
import java.util.Random;
import java.util.TreeMap;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * The largest block that could be had beside those that stay.
 */
class LargestBesideTests extends HeapFixture {

	@ParameterizedTest
	@ValueSource(strings = { "paged", "segmented" })
	void itIsWhatTheHeapServesOnceTheOthersAreFreed(String allocator) {
		for (int seed = 0; seed < 100; seed++) {
			Random random = new Random(seed);
			start(allocator, (8 + random.nextInt(60)) * MIB);
			NavigableMap<Long, Long> staying = new TreeMap<>();
			List<Block> leaving = new ArrayList<>();
			for (int i = 0; i < 20; i++) {
				Block block = insist(Block.ALIGNMENT * (1 + random.nextInt(random.nextBoolean() ? 1000 : 20_000)))
					.block();
				if (block != null && random.nextInt(4) == 0) {
					staying.put(block.address, block.size);
				}
				else if (block != null) {
					leaving.add(block);
				}
			}
			long calls = this.driver.callCount();
			long largest = this.heap.largestBeside(staying);
			assertThat(this.driver.callCount()).isEqualTo(calls);
			leaving.forEach(this::give);
			assertThat(insist(largest + Block.ALIGNMENT).block()).as("more, seed %d", seed).isNull();
			assertThat(insist(largest).block()).as("as much, seed %d", seed).isNotNull();
			this.heap.close();
		}
	}

	@Test
	void theDriversPoolLosesAChunkToEachBlockThatStays() {
		start("driver", 128 * MIB);
		NavigableMap<Long, Long> staying = new TreeMap<>();
		assertThat(this.heap.largestBeside(staying)).isEqualTo(128 * MIB);
		staying.put(take(20 * MIB).address, 20 * MIB);
		staying.put(take(4 * MIB).address, 4 * MIB);
		assertThat(this.heap.largestBeside(staying)).isEqualTo(96 * MIB);
		staying.put(take(70 * MIB).address, 70 * MIB);
		assertThat(this.heap.largestBeside(staying)).isEqualTo(26 * MIB);
		assertThat(attempt(26 * MIB).block()).isNotNull();
	}

}
