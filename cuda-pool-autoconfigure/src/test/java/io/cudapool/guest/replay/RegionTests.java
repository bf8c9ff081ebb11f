package io.cudapool.guest.replay;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;

import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

class RegionTests {

	private long next = 1L << 32;

	/** Its chunks touch, as the pool's may. */
	private final Region region = new Region((bytes) -> {
		this.next += bytes;
		return new Region.Chunk(this.next - bytes, bytes);
	});

	/** Makes a seeded run of requests, checks each block, and returns their addresses. */
	private List<Long> run(int seed, int largest) {
		Random random = new Random(seed);
		List<Long> addresses = new ArrayList<>();
		List<long[]> live = new ArrayList<>();
		for (int i = 0; i < 200; i++) {
			long bytes = 1 + random.nextInt(largest);
			long start = this.region.allocate(bytes, 0);
			assertThat(start % 256).isZero();
			assertThat(this.region.chunks())
				.anyMatch((chunk) -> start >= chunk.address() && start + bytes <= chunk.address() + chunk.bytes());
			assertThat(live).noneMatch((other) -> start < other[1] && other[0] < start + bytes);
			addresses.add(start);
			live.add(new long[] { start, start + bytes });
			if (live.size() > 6) {
				assertThat(this.region.free(live.remove(random.nextInt(live.size()))[0])).isTrue();
			}
		}
		live.forEach((block) -> this.region.free(block[0]));
		return addresses;
	}

	@Test
	void aRunThatRepeatsItsRehearsalGetsTheSameBlocksWithoutGrowth() {
		for (int seed = 1; seed <= 40; seed++) {
			this.region.begin(0, 0);
			List<Long> rehearsed = run(seed, seed * 100_000);
			this.region.fix();
			assertThat(run(seed, seed * 100_000)).as("seed %d", seed).isEqualTo(rehearsed);
		}
		// At most seven blocks of 4 MB are live.
		assertThat(this.next - (1L << 32)).isLessThan(3 * 7 * 4_000_000L);
	}

	@Test
	void aFixedRegionRefusesToGrowAndAnotherStreamIsRefused() {
		this.region.begin(0, 7);
		this.region.allocate(1000, 7);
		assertThatIllegalStateException().isThrownBy(() -> this.region.allocate(1000, 8));
		this.region.fix();
		assertThatIllegalStateException().isThrownBy(() -> this.region.allocate(1 << 20, 7));
	}

}
