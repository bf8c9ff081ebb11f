package io.cudapool;

import java.util.concurrent.atomic.AtomicInteger;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * No write to a spill group is lost, whatever was promised about the group.
 */
class GroupWriteTests {

	@OnBothDrivers
	void anUnchangingGroupKeepsWhatKernelsGraphsAndDeclaredCallsWrite(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB); CudaStream stream = rig.pool.createStream()) {
			SpillGroup group = rig.pool.createSpillGroup("index");
			DeviceBuffer word = group.allocate(4).copyFrom(new int[] { 1 });
			assertThat(group.markUnchanging().spill()).isTrue();
			Rig.fill(stream, word, 2);
			assertThat(afterSpill(group, word)).isEqualTo(2);
			try (CudaGraph graph = stream.capture(() -> Rig.fill(stream, word, 3))) {
				assertThat(afterSpill(group, word)).isEqualTo(2);
				graph.launch();
				assertThat(afterSpill(group, word)).isEqualTo(3);
			}
			rig.pools.scope().using(group).run((scope) -> {
				long address = word.useOn(scope.stream()).address();
				rig.pool.engine().lifecycle.context
					.run((calls) -> calls.fill(address, (byte) 0, 4, scope.stream().handle()));
			});
			assertThat(afterSpill(group, word)).isZero();
		}
	}

	@Test
	void aGroupStaysForWhatADeclaredStreamQueuedDuringTheScope() {
		try (Rig rig = Rig.simulated(64 * MIB); CudaStream other = rig.pool.createStream()) {
			SpillGroup group = rig.pool.createSpillGroup("index");
			DeviceBuffer word = group.allocate(4).copyFrom(new int[] { 1 });
			rig.pools.scope().using(group).run((scope) -> {
				long address = word.useOn(other).address();
				other.synchronize();
				rig.pool.engine().lifecycle.context.run((calls) -> calls.fill(address, (byte) 0, 4, other.handle()));
			});
			assertThat(afterSpill(group, word)).isZero();
		}
	}

	@Test
	void readingKeepsTheCopyOnTheHost() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			SpillGroup group = rig.pool.createSpillGroup("index");
			DeviceBuffer word = group.allocate(4).copyFrom(new int[] { 1 });
			group.markUnchanging().spill();
			rig.pools.run((scope) -> Rig.check(scope.stream(), word.asReadOnly(), 1, scope.allocate(4).copyFrom(word)));
			assertThat(Rig.word(word)).isEqualTo(1);
			long copies = rig.simulator().callCount("copy");
			assertThat(group.spill()).isTrue();
			assertThat(rig.simulator().callCount("copy")).isEqualTo(copies);
		}
	}

	@Test
	void aGroupThatWasWrittenIsNotDroppedUntilItGetsANewFunction() {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(64 * MIB),
				(pools) -> pools.spillLimit(MemorySize.of("0")))) {
			SpillGroup group = rig.pool.createSpillGroup("index");
			DeviceBuffer word = group.allocate(4);
			AtomicInteger source = new AtomicInteger(1);
			Runnable reload = () -> word.copyFrom(new int[] { source.get() });
			group.reloadWith(reload);
			assertThat(afterSpill(group, word)).isEqualTo(1);
			assertThat(afterSpill(group, word)).isEqualTo(1);
			word.copyFrom(new int[] { 2 });
			assertThat(group.spill()).isFalse();
			source.set(2);
			assertThat(afterSpill(group.reloadWith(reload), word)).isEqualTo(2);
			Rig.fill(rig.pool.defaultStream(), word, 3);
			assertThat(group.spill()).isFalse();
			assertThat(Rig.word(word)).isEqualTo(3);
		}
	}

	private static int afterSpill(SpillGroup group, DeviceBuffer word) {
		assertThat(group.spill()).isTrue();
		return Rig.word(word);
	}

}
