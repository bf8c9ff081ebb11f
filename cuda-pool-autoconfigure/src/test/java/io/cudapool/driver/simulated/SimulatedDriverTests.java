package io.cudapool.driver.simulated;

import java.util.concurrent.FutureTask;

import io.cudapool.driver.DeviceInfo;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

class SimulatedDriverTests extends SimulatedFixture {

	@Test
	void theBuilderDescribesTheDevices() {
		start(SimulatedDriver.builder().devices(2).uuids("MIG-a").virtualMemory(false).pools(false));
		assertThat(this.calls.devices()).extracting(DeviceInfo::uuid)
			.containsExactly("MIG-a", "GPU-51a1a7ed-0000-0000-0000-000000000001");
		assertCode(801, () -> this.calls.createPage(0, 2 * MIB));
		assertCode(801, () -> this.calls.defaultPool(0));
		assertThatIllegalArgumentException().isThrownBy(() -> SimulatedDriver.builder().uuids("a"));
		assertThatIllegalArgumentException().isThrownBy(() -> SimulatedDriver.builder().devices(0));
	}

	@Test
	void aNamedFaultFiresOnceAndHasNoEffect() {
		this.driver.failNext("allocate", 1, 2);
		this.calls.allocate(8);
		assertCode(2, () -> this.calls.allocate(16));
		this.calls.allocate(32);
		assertThat(this.driver.allocatedBytes(0)).isEqualTo(40);
		assertThat(this.driver.callCount("allocate")).isEqualTo(3);
		assertThatIllegalArgumentException().isThrownBy(() -> this.driver.failNext("cuMemAlloc", 2))
			.withMessageContaining("allocate");
	}

	@Test
	void aNumberedFaultSkipsThreadStateAndCanBeCleared() {
		this.driver.failCall(2, 999);
		this.driver.failCall(3, 999);
		this.calls.createEvent();
		this.calls.setCurrentContext(this.calls.currentContext());
		assertCode(999, this.calls::createEvent);
		this.driver.clearFaults();
		this.calls.createEvent();
		assertThat(this.driver.liveEvents()).isEqualTo(2);
	}

	@Test
	void anotherProcessTakesMemory() {
		this.driver.occupy(0, GIB);
		this.driver.occupy(0, 79 * GIB);
		assertThat(this.calls.freeMemory()).isEqualTo(GIB);
		assertCode(2, () -> this.calls.createPage(0, 2 * GIB));
		assertThat(this.driver.allocatedBytes(0)).isZero();
	}

	@Test
	void theLastReleaseOfAContextFreesAllButPages() {
		this.calls.allocate(MIB);
		this.calls.createPage(0, 2 * MIB);
		this.calls.retainPrimaryContext(0);
		this.calls.releasePrimaryContext(0);
		assertThat(this.driver.liveStreams()).isEqualTo(2);
		this.calls.releasePrimaryContext(0);
		assertThat(this.driver.liveStreams()).isZero();
		assertThat(this.driver.allocatedBytes(0)).isEqualTo(2 * MIB);
		assertThat(this.driver.hasContext(0)).isFalse();
		assertThat(this.driver.everHadContext(0)).isTrue();
		assertThat(this.driver.everHadContext(1)).isFalse();
	}

	@Test
	void theCurrentContextBelongsToTheThread() {
		FutureTask<Long> task = new FutureTask<>(() -> this.calls.allocate(1));
		new Thread(task).start();
		assertThatThrownBy(task::get).hasMessageContaining("INVALID_CONTEXT");
	}

	@Test
	void kernelsNeedPtxAnEntryAndATwin() {
		assertCode(218, () -> this.calls.loadModule("__global__ void probe() {}"));
		assertCode(500, () -> this.calls.function(this.calls.loadModule(PTX), "prob", null));
		assertThatIllegalStateException().isThrownBy(() -> launch(null, 0)).withMessageContaining("registerTwin");
		long address = this.calls.allocate(4);
		this.driver.registerTwin("probe", (launch) -> launch.write(launch.longArgument(0),
				launch.read(address, 4).putInt(0, launch.intArgument(1))));
		launch((launch) -> launch.read(0, 1), 0, address, 42);
		assertThat(read(address, 0)).isEqualTo((byte) 42);
	}

}
