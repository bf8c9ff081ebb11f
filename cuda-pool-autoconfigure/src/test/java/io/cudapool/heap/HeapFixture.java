package io.cudapool.heap;

import java.util.Map;
import java.util.Objects;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.order.Timeline;
import io.cudapool.support.BareDevice;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.Timeout.ThreadMode;

import static org.assertj.core.api.Assertions.assertThat;

/** One heap on a simulated device, with no pool on top. */
@Timeout(value = 60, threadMode = ThreadMode.SEPARATE_THREAD)
abstract class HeapFixture {

	static final long MIB = 1L << 20;

	final SimulatedDriver driver = SimulatedDriver.create();

	final BareDevice device = new BareDevice(this.driver);

	final Timeline stream = this.device.newStream();

	Heap heap;

	@AfterEach
	void nothingWasMisused() {
		assertThat(this.driver.violations()).isEmpty();
	}

	void start(String allocator, long limit) {
		this.heap = new Heap(placement(allocator, limit), limit);
	}

	Placement placement(String allocator, long limit) {
		return switch (allocator) {
			case "paged" -> new PagedPlacement(this.device.context, limit, Map.of());
			case "driver" -> new DriverPlacement(this.device.events, false, Map.of());
			default -> new SegmentedPlacement((bytes) -> this.device.context.call((calls) -> calls.allocate(bytes)),
					(address) -> this.device.context.run((calls) -> calls.free(address)));
		};
	}

	Outcome attempt(Timeline user, long size) {
		StreamCache cache = new StreamCache(user, this, false);
		this.heap.attach(cache);
		return this.heap.take(cache, size, size, null);
	}

	Outcome attempt(long size) {
		return attempt(this.stream, size);
	}

	/** Tries until no release is in the way. */
	Outcome insist(long size) {
		Outcome outcome = attempt(size);
		while (outcome.kind() == Outcome.Kind.RELEASING) {
			this.heap.finishReleases();
			outcome = attempt(size);
		}
		return outcome;
	}

	Block take(long size) {
		Outcome outcome = insist(size);
		return Objects.requireNonNull(outcome.block(), outcome.kind().name());
	}

	void give(Block block) {
		this.heap.give(block, block.cache().timeline.stamp(), null);
	}

}
