package io.cudapool.driver;

import java.util.List;

import io.cudapool.support.OnBothDrivers;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * Devices and contexts.
 */
class ContextContractTests extends DriverContract {

	@OnBothDrivers
	void describesItsDevices() {
		assertThat(this.calls.version()).isGreaterThanOrEqualTo(12_000);
		List<DeviceInfo> devices = this.calls.devices();
		assertThat(devices.stream().mapToInt(DeviceInfo::id).toArray()).containsExactly(counting(0, devices.size()));
		assertThat(devices).isNotEmpty().allSatisfy((device) -> {
			assertThat(device.name()).isNotBlank().doesNotContain("\0");
			assertThat(device.uuid()).matches("(GPU|MIG)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}");
			assertThat(device.computeCapability()).matches("\\d+\\.\\d");
			assertThat(device.totalBytes()).isGreaterThan(256L * MIB);
		});
	}

	@OnBothDrivers
	void onlyTheRealDriverRunsUnattended(CudaDriver driver) {
		assertThat(this.calls.runsUnattended()).isEqualTo(driver.name().equals("cuda"));
	}

	@OnBothDrivers
	void aDeviceIsNotItsOwnPeer() {
		assertThat(this.calls.canAccessPeer(0, 0)).isFalse();
	}

	@OnBothDrivers
	void refusesAnUnknownDevice() {
		assertFails(Cuda.ERROR_INVALID_DEVICE, () -> this.calls.retainPrimaryContext(this.calls.devices().size()));
	}

	@OnBothDrivers
	void thePrimaryContextIsSharedAndCounted() {
		assertThat(this.calls.retainPrimaryContext(0)).isEqualTo(this.context);
		this.calls.releasePrimaryContext(0);
		assertThat(this.calls.isPrimaryContextActive(0)).isTrue();
		assertThat(this.calls.currentDevice()).isZero();
	}

	@OnBothDrivers
	void theCurrentContextBelongsToTheThread() {
		onAnotherThread(() -> {
			assertThat(this.calls.currentContext()).isZero();
			this.calls.setCurrentContext(this.context);
			assertThat(this.calls.currentContext()).isEqualTo(this.context);
			this.calls.setCurrentContext(0);
			assertThat(this.calls.currentContext()).isZero();
		});
		assertThat(this.calls.currentContext()).isEqualTo(this.context);
	}

	@OnBothDrivers
	void creatingAContextLeavesTheCurrentOne() {
		long other = own(this.calls.createContext(0), this.calls::destroyContext);
		assertThat(other).isNotIn(0L, this.context);
		assertThat(this.calls.currentContext()).isEqualTo(this.context);
		this.calls.setCurrentContext(other);
		long otherStream = this.calls.createStream();
		assertThat(this.calls.streamContext(otherStream)).isEqualTo(other);
		assertThat(this.calls.streamContext(this.stream)).isEqualTo(this.context);
		this.calls.destroyStream(otherStream);
	}

	@OnBothDrivers
	void plainAllocationNeedsAContext() {
		onAnotherThread(() -> assertFails(Cuda.ERROR_INVALID_CONTEXT, () -> this.calls.allocate(256)));
	}

	@OnBothDrivers
	void eventsNeedNoCurrentContext() {
		long event = newEvent();
		onAnotherThread(() -> this.calls.recordEvent(event, this.stream));
		this.calls.synchronizeContext();
		onAnotherThread(() -> assertThat(this.calls.isEventComplete(event)).isTrue());
	}

	@OnBothDrivers
	void reportsFreeMemory() {
		newMemory(64 * MIB);
		assertThat(this.calls.freeMemory()).isBetween(1L, device().totalBytes() - 64 * MIB);
	}

}
