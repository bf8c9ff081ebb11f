package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;
import java.util.NavigableMap;
import java.util.Random;
import java.util.TreeMap;

import io.cudapool.driver.simulated.SimulatedDriver.Hold;
import io.cudapool.error.CudaDriverException;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.order.Fence;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.GIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * What becomes of large pages. Ordinary ones are 2 MiB here, so a block of 256 MiB gets
 * large ones, of up to 128 MiB.
 */
class LargePageTests extends HeapFixture {

	@Test
	void aVeryLargeBlockTakesFewCallsAndIsAHitTheNextTime() {
		start("paged", 2 * GIB);
		Block neighbour = take(MIB);
		long before = this.driver.callCount("createPage");
		Block block = take(GIB + 256);
		assertThat(this.driver.callCount("createPage") - before).as("eight large, one for the end").isEqualTo(9);
		assertThat(this.heap.reserved()).isEqualTo(GIB + 2 * MIB).isEqualTo(this.driver.allocatedBytes(0));
		give(block);
		give(neighbour);
		long maps = this.driver.callCount("map");
		assertThat(attempt(GIB + 256).kind()).isEqualTo(Kind.HIT);
		assertThat(this.driver.callCount("map")).isEqualTo(maps);
	}

	@Test
	void smallerRequestsReplaceFreeLargePagesOneByOne() {
		start("paged", 2 * GIB);
		give(take(GIB));
		take(2 * MIB);
		assertThat(this.heap.reserved()).isEqualTo(GIB - 126 * MIB);
		for (int i = 1; i < 512; i++) {
			take(2 * MIB);
			assertThat(this.driver.callCount("releasePage")).isEqualTo(1 + i / 64);
		}
		assertThat(this.heap.usage().peakReserved()).isEqualTo(GIB);
	}

	@Test
	void aSmallBlockKeepsNoLargePage() {
		start("paged", 2 * GIB);
		give(take(GIB));
		take(2 * MIB);
		this.heap.trim(0, true);
		assertThat(this.driver.allocatedBytes(0)).isEqualTo(2 * MIB);
	}

	@Test
	void aLargePageThatWorkUsesIsPendingForOthers() {
		start("paged", GIB);
		Block block = take(GIB);
		Hold kernel = this.driver.hold(this.stream.stream());
		this.device.context.run((calls) -> calls.fill(block.address, (byte) 1, GIB, this.stream.stream()));
		give(block);
		Outcome outcome = attempt(MIB);
		assertThat(outcome.kind()).isEqualTo(Kind.PENDING);
		assertThat(this.heap.trim(0, false)).isZero();
		Outcome whole = attempt(this.device.newStream(), GIB);
		assertThat(whole.kind()).as("another stream waits on the GPU").isEqualTo(Kind.HIT);
		assertThat(this.driver.callCount("waitForEvent")).isOne();
		give(whole.block());
		kernel.close();
		Fence.await(attempt(MIB).pending());
		assertThat(attempt(MIB).kind()).isEqualTo(Kind.MISS);
	}

	@Test
	void aCallerThatHoldsTheLockLeavesALongBuildToAnother() {
		start("paged", GIB);
		assertThat(this.heap.locked(() -> attempt(512 * MIB)).kind()).isEqualTo(Kind.RELEASING);
		assertThat(this.driver.callCount("createPage")).isZero();
		assertThat(this.heap.locked(() -> attempt(MIB)).kind()).isEqualTo(Kind.MISS);
		assertThat(attempt(512 * MIB).kind()).isEqualTo(Kind.MISS);
	}

	@Test
	void memoryReservedAheadServesAnySize() {
		start("paged", GIB);
		assertThat(this.heap.reserve(GIB, this.stream)).isTrue();
		assertThat(attempt(MIB).kind()).isEqualTo(Kind.HIT);
	}

	@Test
	void aDeviceThatRunsOutMidwayGetsEverythingBack() {
		start("paged", GIB);
		this.driver.occupy(0, this.device.context.device().totalBytes() - 300 * MIB);
		assertThat(attempt(512 * MIB).kind()).isEqualTo(Kind.DRIVER);
		assertThat(this.driver.callCount("createPage")).isEqualTo(3);
		assertThat(this.heap.reserved() + this.heap.used() + this.driver.allocatedBytes(0)).isZero();
	}

	@ParameterizedTest
	@ValueSource(strings = { "unmap", "releasePage" })
	void aFailedReleaseIsFinishedByTheRequestThatNeedsIt(String call) {
		start("paged", GIB);
		give(take(GIB));
		this.driver.failNext(call, 999);
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> this.heap.trim(0, false));
		assertThat(this.heap.reserved()).isEqualTo(128 * MIB).isEqualTo(this.driver.allocatedBytes(0));
		assertThat(attempt(GIB).kind()).isEqualTo(Kind.MISS);
	}

	@Test
	void theLargestBlockBesideOthersIsStillExact() {
		for (int seed = 0; seed < 20; seed++) {
			Random random = new Random(seed);
			start("paged", 2 * GIB);
			NavigableMap<Long, Long> staying = new TreeMap<>();
			List<Block> leaving = new ArrayList<>();
			for (int i = 0; i < 8; i++) {
				Block block = attempt(Block.ALIGNMENT * (1 + random.nextInt(2_500_000))).block();
				if (block != null && random.nextInt(3) == 0) {
					staying.put(block.address, block.size);
				}
				else if (block != null) {
					leaving.add(block);
				}
			}
			long largest = this.heap.largestBeside(staying);
			leaving.forEach(this::give);
			assertThat(attempt(largest).block()).as("as much, seed %d", seed).isNotNull().satisfies(this::give);
			assertThat(attempt(largest + Block.ALIGNMENT).block()).as("more, seed %d", seed).isNull();
			this.heap.close();
		}
	}

}
