package io.cudapool.heap;

import io.cudapool.driver.simulated.SimulatedDriver.Hold;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.order.Timeline;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * How often the driver is asked about a stream that stays busy.
 */
class BusyStreamTests extends HeapFixture {

	private final Timeline other = this.device.newStream();

	@Test
	void itIsSeldomAskedWhileOtherMemoryServesButAlwaysBeforeThePoolGrows() {
		start("paged", 64 * MIB);
		Block pending = take(8 * MIB);
		give(attempt(this.other, 8 * MIB).block());
		Hold kernel = this.driver.hold(this.stream.stream());
		give(pending);
		long before = this.driver.callCount("isStreamIdle");
		for (int i = 0; i < 160; i++) {
			give(attempt(this.other, 8 * MIB).block());
		}
		assertThat(this.driver.callCount("isStreamIdle") - before).isLessThanOrEqualTo(11);
		attempt(this.other, 8 * MIB);
		kernel.close();
		this.driver.runAll();
		assertThat(attempt(this.other, 8 * MIB).kind()).isEqualTo(Kind.HIT);
	}

	@Test
	void itsLargeFreeIsNotHeldBackByWorkThatIsQueuedLater() {
		start("paged", 64 * MIB);
		Block first = take(8 * MIB);
		Block second = take(8 * MIB);
		attempt(this.other, 256);
		Hold earlier = this.driver.hold(this.stream.stream());
		give(first);
		assertThat(attempt(this.other, 8 * MIB).kind()).isEqualTo(Kind.MISS);
		give(second);
		assertThat(attempt(this.other, 256).kind()).isEqualTo(Kind.HIT);
		Hold later = this.driver.hold(this.stream.stream());
		earlier.close();
		this.driver.runAll();
		assertThat(attempt(this.other, 16 * MIB).kind()).isEqualTo(Kind.HIT);
		later.close();
	}

}
