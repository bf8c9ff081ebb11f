package io.cudapool.trace;

import java.util.ArrayList;
import java.util.List;

import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.support.Allocator;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

class ReplayerTests {

	@OnBothDrivers
	void runsEveryStepAndClosesWhatTheLogLeavesOpen(CudaDriver driver, Allocator allocator) {
		AllocationLog log = workload();
		try (Rig rig = Rig.of(driver, allocator, 512 * MIB); Replayer replayer = new Replayer(log, rig.pool)) {
			replayer.pass();
			replayer.pass();
			assertThat(rig.pool.stats().hits() + rig.pool.stats().misses()).isEqualTo(2 * 1002);
			assertThat(rig.pool.stats().peakUsedBytes()).isEqualTo(log.peakLiveBytes()).isEqualTo(100 * MIB);
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

	@Test
	void aPassThatDoesNotFitLeaksNothing() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			int streams = rig.simulator().liveStreams();
			try (Replayer replayer = new Replayer(workload(), rig.pool)) {
				assertThat(rig.simulator().liveStreams()).isEqualTo(streams + 2);
				assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(replayer::pass);
			}
			assertThat(rig.pool.stats().usedBytes()).isZero();
			assertThat(rig.simulator().liveStreams()).isEqualTo(streams);
		}
	}

	@Test
	void aFreeOnAnotherStreamIsOrderedBehindThatStream() {
		assertThat(eventsRecordedByAFreeOn(0)).isZero();
		assertThat(eventsRecordedByAFreeOn(1)).isPositive();
	}

	private static long eventsRecordedByAFreeOn(int stream) {
		AllocationLog.Builder log = AllocationLog.builder();
		log.free(log.allocate(MIB, 0), stream);
		try (Rig rig = Rig.simulated(GIB); Replayer replayer = new Replayer(log.build(), rig.pool)) {
			replayer.pass();
			return rig.simulator().callCount("recordEvent");
		}
	}

	@Test
	void theBuilderRefusesASecondFree() {
		AllocationLog.Builder log = AllocationLog.builder();
		int id = log.allocate(1, 0);
		log.free(id);
		assertThatIllegalArgumentException().isThrownBy(() -> log.free(id)).withMessageContaining("once");
	}

	@Test
	void findsALimitThatRunsJustAboveOneThatDoesNot() {
		SimulatedDriver driver = SimulatedDriver.create();
		long limit = Fit.smallestLimit(workload(), driver, PoolSettings.defaults()).orElseThrow();
		assertThat(Fit.runsIn(workload(), driver, PoolSettings.defaults(), limit)).isTrue();
		assertThat(Fit.runsIn(workload(), driver, PoolSettings.defaults(), limit - 2 * MIB)).isFalse();
		assertThat(driver.allocatedBytes(0)).isZero();
	}

	@Test
	void answersOnlyALimitThatWasRun() {
		List<Long> ran = new ArrayList<>();
		long limit = Fit
			.search(4 * GIB, 80 * GIB, (tried) -> tried >= 5 * GIB && tried % (6 * MIB) != 0 && ran.add(tried))
			.orElseThrow();
		assertThat(limit).isEqualTo(ran.stream().min(Long::compare).orElseThrow());
		assertThat(Fit.search(4 * GIB, 80 * GIB, (tried) -> tried >= 5 * GIB).orElseThrow()).isBetween(5 * GIB,
				5 * GIB + 5 * GIB / 400);
	}

	@Test
	void findsNothingWhenTheDeviceIsTooSmall() {
		assertThat(Fit.search(2 * GIB, GIB, (tried) -> true)).isEmpty();
		assertThat(Fit.search(MIB, GIB, (tried) -> false)).isEmpty();
	}

	private static AllocationLog workload() {
		AllocationLog.Builder log = AllocationLog.builder();
		log.allocate(40 * MIB, 0);
		log.free(log.allocate(60 * MIB, 1), 0);
		for (int i = 0; i < 1000; i++) {
			log.free(log.allocate(1 + i * 1000L, i % 2));
		}
		return log.build();
	}

}
