package io.cudapool;

import java.util.List;
import java.util.stream.Stream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.engine.Device;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Group;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/** A model's weights, which ONNX Runtime may write to where the pool cannot see it. */
class CheckedCopyTests {

	@OnBothDrivers
	void anUnseenWriteSurvivesEverySpill(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			Device device = rig.pool.engine();
			Group group = device.groups.create("weights", device.tenants.anonymous);
			group.checkCopyAtEachSpill();
			CudaStream stream = rig.pool.createStream();
			List<DeviceBuffer> buffers = Stream.of(2 * MIB, 6 * MIB)
				.map((size) -> new DeviceBuffer(stream, group.allocate(stream.state(), size)).zero())
				.toList();
			for (int round = 1; round <= 4; round++) {
				DeviceBuffer last = buffers.get(round % 2).slice(buffers.get(round % 2).sizeBytes() - 4, 4);
				assertThat(group.spill()).isTrue();
				Runnable release = last.span().hold();
				byte value = (byte) round;
				device.lifecycle.context.run((calls) -> calls.fill(last.address(), value, 1, stream.handle()));
				stream.synchronize();
				release.run();
				assertThat(group.spill()).isTrue();
				assertThat(last.toIntArray()).containsExactly(round);
			}
			group.close();
		}
	}

	@Test
	void whatHasNotChangedIsNotCopiedAgain() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			Device device = rig.pool.engine();
			Group group = device.groups.create("weights", device.tenants.anonymous);
			group.checkCopyAtEachSpill();
			Span span = group.allocate(device.streams.defaultStream, 2 * MIB);
			group.spill();
			span.hold().run();
			long copies = rig.simulator().callCount("copy");
			assertThat(group.spill()).isTrue();
			assertThat(rig.simulator().callCount("copy")).isEqualTo(copies).isPositive();
			group.close();
		}
	}

}
