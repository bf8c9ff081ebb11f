package io.cudapool;

import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.support.Allocator;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
import io.cudapool.support.Rig;

import static io.cudapool.WaitingTests.assertRefused;
import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * A process that may not have all the addresses, or all the card.
 */
class CrowdedMachineTests {

	@OnGpu
	void aSmallPoolWorksInALimitedAddressSpace() throws Exception {
		assertThat(ChildJvm.runInAddressSpace(500 * GIB, SmallPool.class)).contains("read 42");
	}

	@OnBothDrivers
	void aFullCardRefusesAndAWaiterIsServedWhenTheOtherProcessLetsGo(CudaDriver driver, Allocator allocator)
			throws Exception {
		// Not a rig, since only the pools' own clock can notice that the memory is back.
		try (CudaPools pools = CudaPools.builder(driver).build()) {
			DevicePool pool = pools.addDevice(0, Rig.limited(2 * GIB).withAllocator(allocator.type()));
			CudaStream stream = pool.createStream();
			DeviceBuffer earlier = pool.allocate(stream, MIB).copyFrom(new int[] { 42 });
			assertThat(Rig.word(earlier)).isEqualTo(42);
			CompletableFuture<DeviceBuffer> waiter;
			try (AutoCloseable other = fillTheCard(driver)) {
				assertRefused(Reason.OTHER_PROCESS, () -> pool.allocate(stream, GIB))
					.withMessageContaining("nvidia-smi");
				waiter = pool.acquireAsync(stream, GIB, Duration.ofMinutes(1));
				assertThat(Rig.word(earlier)).isEqualTo(42);
				assertThat(waiter).isNotDone();
			}
			try (earlier; DeviceBuffer served = Rig.get(waiter)) {
				assertThat(Rig.word(served.slice(GIB - 4, 4).copyFrom(new int[] { 7 }))).isEqualTo(7);
			}
		}
	}

	/** Returns what makes the other process end. */
	private static AutoCloseable fillTheCard(CudaDriver driver) throws IOException {
		if (driver instanceof SimulatedDriver simulator) {
			simulator.occupy(0, 16 * GIB - simulator.allocatedBytes(0) - Filler.SPARE);
			return () -> simulator.occupy(0, 0);
		}
		Process child = ChildJvm.start(Filler.class);
		try {
			ChildJvm.awaitLine(child, "full");
		}
		catch (RuntimeException | Error ex) {
			child.destroyForcibly();
			throw ex;
		}
		return () -> assertThat(child.destroyForcibly().waitFor(1, TimeUnit.MINUTES)).as("the child's end").isTrue();
	}

	static final class SmallPool {

		public static void main(String[] arguments) {
			try (Rig rig = Rig.of(NvidiaDriver.load(), GIB)) {
				rig.pool.allocate(GIB).close();
				try (DeviceBuffer buffer = rig.pool.allocate(1024)) {
					System.out.println("read " + Rig.word(buffer.copyFrom(new int[] { 42 })));
				}
			}
		}

	}

	/** Holds nearly all that is free on device 0, until it is ended or its parent is. */
	static final class Filler {

		/** Left for the driver's own needs in the other process. */
		static final long SPARE = 128 * MIB;

		public static void main(String[] arguments) throws IOException {
			DriverCalls calls = NvidiaDriver.load().calls();
			calls.setCurrentContext(calls.retainPrimaryContext(0));
			long spare = calls.allocate(SPARE);
			for (long size = 64 * GIB; size >= 16 * MIB;) {
				try {
					calls.allocate(size);
				}
				catch (CudaDriverException ex) {
					if (ex.code() != Cuda.ERROR_OUT_OF_MEMORY) {
						throw ex;
					}
					size /= 2;
				}
			}
			calls.free(spare);
			System.out.println("full");
			System.in.readAllBytes();
		}

	}

}
