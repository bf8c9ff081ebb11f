package io.cudapool;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

import com.sun.jna.Memory;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.Allocator;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.OnGpu;
import io.cudapool.support.Rig;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * A borrowed stream may be destroyed once its wrapper, or all the buffers that use it,
 * are closed. The driver must never see its handle again, as that can end the process.
 */
class DestroyedStreamTests {

	@ParameterizedTest
	@EnumSource
	void afterItsBuffersAreClosed(Allocator allocator) {
		SimulatedDriver simulator = SimulatedDriver.create();
		try (Rig rig = Rig.of(simulator, allocator, 64 * MIB)) {
			DeviceBuffer guest = rig.pool.allocate(MIB);
			List<CudaStream> wrappers = List.of(borrow(rig), borrow(rig));
			for (CudaStream stream : wrappers) {
				rig.pool.allocate(stream, 8 * MIB).zero().close();
				Rig.fill(stream, guest, 1);
				stream.synchronize();
			}
			guest.close();
			wrappers.forEach((stream) -> destroy(rig, stream.handle()));
			// The other wrapper stays open until the pools close.
			wrappers.get(0).close();
			useThePool(rig);
		}
		assertThat(simulator.violations()).isEmpty();
	}

	@ParameterizedTest
	@EnumSource
	void afterItsWrapperIsClosed(Allocator allocator) {
		SimulatedDriver simulator = SimulatedDriver.create();
		try (Rig rig = Rig.of(simulator, allocator, 64 * MIB)) {
			CudaStream stream = borrow(rig);
			long handle = stream.handle();
			List<DeviceBuffer> buffers = List.of(rig.pool.allocate(stream, 8 * MIB), rig.pool.allocate(MIB));
			buffers.forEach((buffer) -> Rig.fill(stream, buffer, 42));
			stream.close();
			destroy(rig, handle);
			assertThat(buffers).map(Rig::word).containsOnly(42);
			buffers.forEach(DeviceBuffer::close);
			useThePool(rig);
		}
		assertThat(simulator.violations()).isEmpty();
	}

	@OnGpu
	void theProcessSurvivesWhenTheDeadStreamsMemoryIsReused() throws Exception {
		assertThat(ChildJvm.run(Destroyer.class)).contains("survived");
	}

	private static CudaStream borrow(Rig rig) {
		return rig.pool.borrowStream(rig.pool.withContext(rig.driver.calls()::createStream));
	}

	private static void destroy(Rig rig, long handle) {
		rig.pool.withContext(() -> {
			rig.driver.calls().destroyStream(handle);
			return null;
		});
	}

	private static void useThePool(Rig rig) {
		rig.pool.blocks();
		rig.tick(Duration.ofSeconds(1));
		rig.pools.run((scope) -> scope.allocateZeroed(64 * MIB));
		assertThat(rig.pool.emptyCache()).isPositive();
	}

	static final class Destroyer {

		public static void main(String[] arguments) {
			List<Memory> litter = new ArrayList<>();
			try (Rig rig = Rig.of(NvidiaDriver.load(), 64 * MIB)) {
				for (int round = 0; round < 200; round++) {
					CudaStream stream = borrow(rig);
					rig.pool.allocate(stream, 1024).zero().close();
					destroy(rig, stream.handle());
					// Overwrites the host memory that the driver has just freed.
					for (int size = 8; size < 2048; size += 8) {
						Memory block = new Memory(size);
						block.setMemory(0, size, (byte) 0x41);
						litter.add(block);
					}
					stream.close();
				}
				useThePool(rig);
			}
			System.out.println("survived, with " + litter.size() + " blocks of litter");
		}

	}

}
