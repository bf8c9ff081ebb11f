package io.cudapool;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.support.Allocator;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * Drives a pool at random beside a model of what is live. The simulator adds its own
 * checks: any race between streams, and any use of unmapped memory, is a violation.
 * {@code -Dmodel.steps} and {@code -Dmodel.seed} set the steps for each allocator and the
 * first seed.
 */
class PoolModelTests {

	private static final int STEPS_PER_SEED = 5000;

	@ParameterizedTest
	@EnumSource
	void randomUseKeepsTheBooksRight(Allocator allocator) {
		drive(allocator, 1, 30_000, false);
	}

	/** A few requests are large enough for large pages. */
	@Test
	void soDoesRandomUseOfVeryLargeBlocks() {
		drive(Allocator.PAGED, 8, 20_000, false);
	}

	@Test
	void andRandomUseOfSpillGroups() {
		drive(Allocator.PAGED, 1, 20_000, true);
	}

	private static void drive(Allocator allocator, int scale, long steps, boolean spilling) {
		long first = Long.getLong("model.seed", 1);
		long seeds = (Long.getLong("model.steps", steps) + STEPS_PER_SEED - 1) / STEPS_PER_SEED;
		for (long seed = first; seed < first + seeds; seed++) {
			try (Run run = new Run(allocator, scale, seed, spilling)) {
				for (int step = 0; step < STEPS_PER_SEED; step++) {
					run.step();
				}
			}
			catch (AssertionError | RuntimeException ex) {
				throw new AssertionError(allocator + " with seed " + seed, ex);
			}
		}
	}

	private static final class Run implements AutoCloseable {

		private final Random random;

		private final Rig rig;

		private final SimulatedDriver driver;

		/** What the device's size and the limits are multiplied by, in bytes. */
		private final long unit;

		private final List<CudaStream> streams = new ArrayList<>();

		private final List<Live> live = new ArrayList<>();

		/** Each live block's end, by its start. */
		private final TreeMap<Long, Long> ranges = new TreeMap<>();

		private final boolean tenants;

		/** Null in a run without groups. */
		private final ModelGroups groups;

		private long usedByGroups;

		private long used;

		private long limit;

		Run(Allocator allocator, int scale, long seed, boolean spilling) {
			this.unit = scale * MIB;
			this.driver = SimulatedDriver.builder().memory(256 * this.unit).build();
			this.limit = 128 * this.unit;
			this.random = new Random(seed);
			this.tenants = seed % 4 == 0;
			PoolSettings settings = Rig.limited(this.limit).withAllocator(allocator.type());
			settings = spilling ? settings.withAcquireTimeout(Duration.ZERO) : settings;
			this.rig = new Rig(this.driver,
					this.tenants ? settings.withTenant("a", MemorySize.of("8MiB"), MemorySize.of("64MiB")) : settings);
			this.groups = spilling ? new ModelGroups(this.rig, this.random) : null;
			this.streams.add(this.rig.pool.defaultStream());
			for (int i = 0; i < 4; i++) {
				this.streams.add(newStream());
			}
		}

		void step() {
			long reserved = this.driver.allocatedBytes(0);
			boolean faulty = this.random.nextInt(25) == 0;
			if (faulty) {
				this.driver.failCall(1 + this.random.nextInt(6), this.random.nextBoolean() ? 2 : 999);
			}
			try {
				act();
			}
			catch (CudaDriverException ex) {
				assertThat(faulty).as("a fault was injected, given %s", ex).isTrue();
			}
			this.driver.clearFaults();
			if (this.groups != null) {
				// Groups move, and are freed, on other threads.
				Rig.until(() -> booksAgree(reserved));
				return;
			}
			DeviceStats stats = this.rig.pool.stats();
			assertThat(stats.usedBytes()).as("used").isEqualTo(this.used);
			assertThat(stats.reservedBytes()).as("reserved")
				.isEqualTo(this.driver.allocatedBytes(0))
				.isLessThanOrEqualTo(Math.max(this.limit, reserved));
		}

		private boolean booksAgree(long reservedBefore) {
			this.usedByGroups = this.groups.settle();
			DeviceStats stats = this.rig.pool.stats();
			assertThat(stats.reservedBytes()).as("reserved").isLessThanOrEqualTo(Math.max(this.limit, reservedBefore));
			return stats.usedBytes() == this.used + this.usedByGroups
					&& stats.reservedBytes() == this.driver.allocatedBytes(0);
		}

		private DeviceAllocator owner() {
			return (this.tenants && this.random.nextBoolean()) ? this.rig.pool.tenant("a") : this.rig.pool;
		}

		private void act() {
			int dice = this.random.nextInt(100);
			if (this.groups != null && this.random.nextInt(8) == 0) {
				this.groups.act(owner(), pick(this.streams));
			}
			else if (dice < 36) {
				allocate();
			}
			else if (dice < 68) {
				closeOne();
			}
			else if (dice < 84) {
				use();
			}
			else if (dice < 92) {
				this.driver.step(this.random.nextLong(), this.random.nextInt(40));
			}
			else {
				disturb(dice - 92);
			}
		}

		private void disturb(int kind) {
			DevicePool pool = this.rig.pool;
			switch (kind) {
				case 0 -> pool.trim(this.random.nextInt(128) * this.unit);
				case 1 -> {
					this.limit = (32 + this.random.nextInt(200)) * this.unit;
					pool.setLimit(MemorySize.ofBytes(this.limit));
				}
				case 2 -> pick(this.streams).synchronize();
				case 3 -> {
					CudaStream fresh = newStream();
					this.streams.set(1 + this.random.nextInt(4), fresh).close();
				}
				case 4 -> this.rig.tick(Duration.ofSeconds(1));
				case 5 -> this.driver.occupy(0, this.random.nextInt(3) / 2
						* this.random.nextLong(1 + 256 * this.unit - this.driver.allocatedBytes(0)));
				case 6 -> Rig.assertConsistent(pool);
				default -> pool.setReleaseThreshold(MemorySize.ofBytes(this.random.nextInt(512) * this.unit));
			}
		}

		private CudaStream newStream() {
			DevicePool pool = this.rig.pool;
			return (this.random.nextInt(4) > 0) ? pool.createStream()
					: pool.borrowStream(pool.withContext(this.driver.calls()::createStream));
		}

		private void allocate() {
			long bytes = this.random.nextBoolean() ? 4L << (2 * this.random.nextInt(12))
					: 4 * (1 + this.random.nextLong(1L << this.random.nextInt(24)));
			if (this.unit > MIB && this.random.nextInt(8) == 0) {
				bytes = 4 * (1 + this.random.nextLong(90 * this.unit));
			}
			long size = (bytes + 255) / 256 * 256;
			DeviceAllocator owner = owner();
			DeviceBuffer buffer;
			try {
				buffer = owner.allocate(pick(this.streams), bytes);
			}
			catch (CudaOutOfMemoryException ex) {
				assertThat(ex.reason() != Reason.LIMIT || this.used + this.usedByGroups + size > this.limit)
					.as(ex.getMessage())
					.isTrue();
				return;
			}
			long start = buffer.address();
			Map.Entry<Long, Long> below = this.ranges.lowerEntry(start + size);
			assertThat(below == null || below.getValue() <= start).as("no overlap").isTrue();
			this.ranges.put(start, start + size);
			this.used += size;
			assertThat(this.used).isLessThanOrEqualTo(this.limit);
			Live entry = new Live(buffer, start, size);
			this.live.add(entry);
			// Writes all of it, which the simulator stores as one run.
			buffer.zero();
			entry.word = 0;
		}

		private void closeOne() {
			if (!this.live.isEmpty()) {
				Live entry = this.live.remove(this.random.nextInt(this.live.size()));
				this.ranges.remove(entry.start);
				this.used -= entry.size;
				if (this.random.nextInt(10) == 0) {
					assertThat(this.rig.pool.free(entry.start)).isTrue();
				}
				entry.buffer.close();
			}
		}

		/** Writes or reads the last word, or has another stream read it. */
		private void use() {
			if (this.live.isEmpty()) {
				return;
			}
			Live entry = pick(this.live);
			DeviceBuffer last = entry.buffer.slice(entry.buffer.sizeBytes() - 4, 4);
			int kind = this.random.nextInt(4);
			if (kind == 0 || entry.word == null) {
				int value = this.random.nextInt();
				entry.word = null;
				last.copyFrom(new int[] { value });
				entry.word = value;
			}
			else if (kind == 1) {
				assertThat(Rig.word(last)).isEqualTo(entry.word);
			}
			else {
				// A mismatch would add to the word itself, and so show up later.
				Rig.check(pick(this.streams), last, entry.word, last);
			}
		}

		private <T> T pick(List<T> list) {
			return list.get(this.random.nextInt(list.size()));
		}

		@Override
		public void close() {
			try (this.rig) {
				this.live.forEach((entry) -> entry.buffer.close());
				if (this.groups != null) {
					this.driver.occupy(0, 0);
					this.rig.pool.setLimit(MemorySize.ofBytes(200 * this.unit));
					this.rig.pool.emptyCache();
					this.groups.checkAndClose();
				}
				this.rig.pool.emptyCache();
				assertThat(this.driver.allocatedBytes(0)).isZero();
			}
		}

	}

	private static final class Live {

		private final DeviceBuffer buffer;

		private final long start;

		private final long size;

		/** What its last word holds; null after a write that failed. */
		private Integer word;

		Live(DeviceBuffer buffer, long start, long size) {
			this.buffer = buffer;
			this.start = start;
			this.size = size;
		}

	}

}
