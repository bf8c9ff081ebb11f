package io.cudapool;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.heap.Heap;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.support.Rig.GIB;
import static org.assertj.core.api.Assertions.assertThat;

class BlockListingTests {

	@ParameterizedTest
	@EnumSource(value = AllocatorType.class, names = "AUTO", mode = EnumSource.Mode.EXCLUDE)
	void listsTheUsedBlocksOfItsLastMomentWhileOthersAllocate(AllocatorType type) throws Exception {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(GIB).withAllocator(type))) {
			Heap heap = rig.pool.engine().heap;
			Random random = new Random(1);
			List<DeviceBuffer> open = new ArrayList<>();
			for (int i = 0; i < 3000; i++) {
				open.add(rig.pool.allocate(1 + random.nextInt(8192)));
			}
			AtomicBoolean stop = new AtomicBoolean();
			AtomicLong changes = new AtomicLong();
			CompletableFuture<Void> churn = CompletableFuture.runAsync(() -> {
				while (!stop.get()) {
					heap.locked(() -> {
						// Neighbours go together, so that free blocks join and the walk
						// loses its place.
						int first = random.nextInt(open.size() - 8);
						List<DeviceBuffer> some = open.subList(first, first + 8);
						some.forEach(DeviceBuffer::close);
						some.replaceAll((closed) -> rig.pool.allocate(1 + random.nextInt(8192)));
						return changes.incrementAndGet();
					});
					heap.giveWay();
				}
			}, (task) -> new Thread(task).start());
			try {
				int[] disturbed = { 0 };
				Rig.until(() -> {
					long before = heap.locked(changes::get);
					List<Long> expected = new ArrayList<>();
					List<BlockInfo> blocks = Internals.blocks(rig.pool, () -> {
						open.forEach((buffer) -> expected.add(buffer.address()));
						disturbed[0] += (changes.get() > before + 1) ? 1 : 0;
					});
					Collections.sort(expected);
					assertThat(blocks.stream()
						.filter((block) -> block.state() == BlockInfo.State.USED)
						.map(BlockInfo::address)
						.toList()).isEqualTo(expected);
					for (int i = 1; i < blocks.size(); i++) {
						assertThat(blocks.get(i).address())
							.isGreaterThanOrEqualTo(blocks.get(i - 1).address() + blocks.get(i - 1).sizeBytes());
					}
					return disturbed[0] >= 15;
				});
			}
			finally {
				stop.set(true);
				churn.get();
				open.forEach(DeviceBuffer::close);
			}
		}
	}

	@Test
	void aQuietHeapIsListedWholeAcrossManySteps() {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(GIB))) {
			List<DeviceBuffer> open = IntStream.range(0, 2000).mapToObj((i) -> rig.pool.allocate(4096)).toList();
			IntStream.range(0, 1000).forEach((i) -> open.get(2 * i).close());
			List<BlockInfo> blocks = rig.pool.blocks();
			assertThat(blocks.stream().mapToLong(BlockInfo::sizeBytes).sum())
				.isEqualTo(rig.pool.stats().reservedBytes());
			assertThat(blocks).filteredOn((block) -> block.state() == BlockInfo.State.USED).hasSize(1000);
			open.forEach(DeviceBuffer::close);
		}
	}

}
