package io.cudapool;

import java.time.Duration;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.base.Background;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.JavaHeap;
import io.cudapool.support.Rig;
import io.cudapool.typed.ElementType;
import io.cudapool.typed.ManagedMemory;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * The Java heap really runs out, and then has room again.
 */
class JavaHeapRunsOutTests {

	@Test
	void noBlockIsLostWhereverThatHappens() throws Exception {
		assertThat(ChildJvm.run(JavaHeap.small("-XX:-UseTLAB", "-XX:MarkSweepAlwaysCompactCount=1"), Blocks.class))
			.contains("Failed: true, used: 0");
	}

	@Test
	void workOnBuffersOfEveryKindLeavesNoPinAndNoLock() throws Exception {
		assertThat(ChildJvm.run(JavaHeap.small("-XX:-UseTLAB", "-XX:MarkSweepAlwaysCompactCount=1"), Work.class))
			.contains("Failed: true, used: 0, managed: 0");
	}

	@Test
	void theTimerGoesOnAndAFailedDeviceIsNoticed() throws Exception {
		assertThat(ChildJvm.run(JavaHeap.small(), Chores.class)).contains("State: failed");
	}

	static final class Blocks {

		private Blocks() {
		}

		public static void main(String[] arguments) {
			Rig rig = new Rig(SimulatedDriver.create(),
					Rig.limited(64 * MIB).withLeakDetection(LeakDetection.OFF, Duration.ZERO));
			CudaStream stream = rig.pool.createStream();
			boolean failed = false;
			for (int room = -1; room < 240; room += 16) {
				DeviceBuffer labelled = rig.pool.allocate(stream, 4096).label("labelled");
				DeviceBuffer[] taken = new DeviceBuffer[3];
				rig.pool.allocate(stream, 256).close();
				// The first round only loads the code.
				if (room >= 0) {
					JavaHeap.fillBut(room);
				}
				try {
					taken[0] = rig.pool.allocate(stream, 256);
					taken[1] = rig.pool.allocate(stream, 1024 + 16 * room);
					taken[2] = rig.pool.acquire(stream, 8192, Duration.ZERO);
				}
				catch (OutOfMemoryError ex) {
					failed = true;
				}
				close(labelled);
				for (DeviceBuffer buffer : taken) {
					close(buffer);
				}
				JavaHeap.release();
				rig.tick(Duration.ZERO);
			}
			Rig.assertConsistent(rig.pool);
			System.out.println("Failed: " + failed + ", used: " + rig.pool.stats().usedBytes());
			Runtime.getRuntime().halt(0);
		}

		private static void close(DeviceBuffer buffer) {
			try {
				if (buffer != null) {
					buffer.close();
				}
			}
			catch (OutOfMemoryError ex) {
				// The pool finishes the release later.
			}
		}

	}

	static final class Work {

		private Work() {
		}

		public static void main(String[] arguments) {
			Rig rig = new Rig(SimulatedDriver.create(),
					Rig.limited(64 * MIB).withLeakDetection(LeakDetection.OFF, Duration.ZERO));
			boolean failed = false;
			for (int room = -1; room < 640; room += 48) {
				ManagedMemory<?> managed = ManagedMemory.allocate(rig.pool, ElementType.U8, 256);
				try (CudaScope scope = rig.pools.scope().reserve(MIB).open()) {
					DeviceBuffer part = scope.allocateUninitialized(256);
					// The first round only loads the code.
					if (room >= 0) {
						JavaHeap.fillBut(room);
					}
					try {
						scope.allocateUninitialized(256);
						part.zero();
					}
					catch (OutOfMemoryError ex) {
						failed = true;
					}
					Blocks.close(part);
					try {
						managed.close();
					}
					catch (OutOfMemoryError ex) {
						// The pool finishes the release later.
					}
					JavaHeap.release();
				}
				rig.tick(Duration.ZERO);
			}
			System.out.println("Failed: " + failed + ", used: " + rig.pool.stats().usedBytes() + ", managed: "
					+ rig.pools.managedStats().usedBytes());
			Runtime.getRuntime().halt(0);
		}

	}

	static final class Chores {

		private static volatile boolean met;

		private static volatile Object garbage;

		private Chores() {
		}

		public static void main(String[] arguments) throws InterruptedException {
			SimulatedDriver driver = SimulatedDriver.create();
			DevicePool pool = CudaPools.create(driver).require(0);
			pool.allocate(4096).close();
			CountDownLatch ran = new CountDownLatch(1);
			Thread.sleep(1);
			// Due after the chores' first turn, so that both meet the full heap.
			new Background().after(TimeUnit.MILLISECONDS.toNanos(1500), () -> {
				met = true;
				garbage = new byte[1 << 16];
				ran.countDown();
			});
			JavaHeap.fillBut(0);
			while (!met) {
				Thread.sleep(10);
			}
			JavaHeap.release();
			ran.await();
			driver.injectStickyError(0);
			Rig.until(() -> pool.failure().isPresent());
			System.out.println("State: " + pool.state());
			Runtime.getRuntime().halt(0);
		}

	}

}
