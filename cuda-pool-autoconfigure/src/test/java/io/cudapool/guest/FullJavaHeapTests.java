package io.cudapool.guest;

import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.JavaHeap;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * The Java heap really runs out during one call, and then has room again.
 */
@Tag("guests")
class FullJavaHeapTests {

	private static String library;

	@BeforeAll
	static void load() throws Exception {
		library = FakeTorch.load();
	}

	@ParameterizedTest
	@ValueSource(strings = { "miss", "veryLargeMiss", "free" })
	void thePoolGoesOnAfterwards(String moment) throws Exception {
		assertThat(ChildJvm.run(JavaHeap.small("-Dmoment=" + moment, "-Dlibrary=" + library), Child.class)
			.lines()
			.filter((line) -> line.startsWith("Afterwards") || line.startsWith("Round")))
			.containsExactly("Afterwards: used 0, all served, closed");
	}

	static final class Child {

		private Child() {
		}

		public static void main(String[] arguments) throws Exception {
			System.load(System.getProperty("library"));
			CudaPools pools = Internals
				.manualClock(CudaPools.builder(new DriverProxy("other", SimulatedDriver.create().calls())), () -> 0)
				.build();
			DevicePool pool = pools.addDevice(0, Rig.limited(GIB));
			LibTorch.install(pools);
			String moment = System.getProperty("moment");
			boolean free = moment.equals("free");
			long bytes = moment.equals("veryLargeMiss") ? 301 * MIB : MIB;
			FakeTorch.free(FakeTorch.allocate(bytes, 0, 0));
			// Each round leaves a little more of the Java heap to the call.
			for (int room = 0; room < (free ? 1 : 60); room++) {
				pool.emptyCache();
				long tensor = FakeTorch.allocate(256, 0, 0);
				if (free) {
					FakeTorch.recordStream(tensor, 0);
				}
				FakeTorch.free(FakeTorch.allocate(512, 0, 0));
				JavaHeap.fillBut(free ? 0 : room * ((bytes > MIB) ? 64 : 16));
				long next = 0;
				try {
					if (free) {
						FakeTorch.free(tensor);
					}
					else {
						next = FakeTorch.allocate(bytes, 0, 0);
					}
				}
				catch (RuntimeException | OutOfMemoryError ex) {
					// The call may fail.
				}
				JavaHeap.release();
				FakeTorch.free(next);
				FakeTorch.free(free ? 0 : tensor);
				String state = inOtherThread(() -> {
					pool.allocate(GIB).close();
					return "";
				});
				if (!state.isEmpty()) {
					System.out.println("Round " + room + ": " + state + ", heap's lock " + inOtherThread(
							() -> Internals.engine(pool).heap.ifFree(Thread::onSpinWait) ? "free" : "held"));
					break;
				}
			}
			String served = inOtherThread(() -> {
				pool.allocate(GIB).close();
				return "all served";
			});
			long used = Internals.engine(pool).heap.used();
			String closed = inOtherThread(() -> {
				pools.close();
				return "closed";
			});
			System.out.println("Afterwards: used " + used + ", " + served + ", " + closed);
			Runtime.getRuntime().halt(0);
		}

		private static String inOtherThread(Callable<String> task) {
			try {
				return Rig.inThread(task).get(5, TimeUnit.SECONDS);
			}
			catch (TimeoutException ex) {
				return "HANGS";
			}
			catch (Exception ex) {
				return "REFUSED (" + ex.getCause().getClass().getSimpleName() + ")";
			}
		}

	}

}
