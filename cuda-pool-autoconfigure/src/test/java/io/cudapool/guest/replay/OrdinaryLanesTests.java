package io.cudapool.guest.replay;

import java.util.concurrent.TimeUnit;

import io.cudapool.engine.admission.Lanes;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

class OrdinaryLanesTests {

	private static final long MILLISECOND = 1_000_000;

	private final Lanes lanes = new Lanes("m", 4);

	private OrdinaryLanes withTimeout(int seconds) {
		return new OrdinaryLanes(this.lanes, 4, TimeUnit.SECONDS.toNanos(seconds), 1000);
	}

	@Test
	void missesThatReplaysMakeUpForKeepToOneLane() {
		OrdinaryLanes ordinary = withTimeout(30);
		for (long miss = 0; miss < 10_000; miss++) {
			ordinary.noteMiss(10 * MILLISECOND, 20 * miss);
		}
		assertThat(this.lanes.most).isOne();
	}

	@Test
	void yesterdaysReplaysDoNotMakeUpForTodaysMisses() {
		OrdinaryLanes ordinary = withTimeout(30);
		for (int miss = 0; miss <= OrdinaryLanes.MOST_MISSES; miss++) {
			ordinary.noteMiss(MILLISECOND, 1_000_000_000);
		}
		assertThat(this.lanes.most).isEqualTo(4);
	}

	@Test
	void aFewSlowMissesAreEnoughButNotTheFirstRun() {
		OrdinaryLanes ordinary = withTimeout(30);
		ordinary.noteMiss(5000 * MILLISECOND, 0);
		ordinary.noteMiss(1000 * MILLISECOND, 0);
		assertThat(this.lanes.most).isOne();
		ordinary.noteMiss(1000 * MILLISECOND, 0);
		assertThat(this.lanes.most).isEqualTo(4);
	}

	@Test
	void aModelWithAShortTimeoutHasAllItsLanesFromTheStart() {
		withTimeout(1);
		assertThat(this.lanes.most).isEqualTo(4);
	}

}
