package io.cudapool;

import java.nio.ByteBuffer;

import io.cudapool.driver.Grid;
import io.cudapool.driver.KernelTwin;
import io.cudapool.driver.simulated.SimulatedDriver;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

/**
 * The simulator keeps a twin within the buffers that were open at its launch.
 */
class TwinBoundsTests {

	private static final String PTX = ".version 6.3\n.target sm_75\n.visible .entry k(.param .u64 p) { ret; }";

	private final SimulatedDriver simulator = SimulatedDriver.create();

	private final CudaPools pools = CudaPools.create(this.simulator);

	private final DevicePool pool = this.pools.pool(0).orElseThrow();

	private final CudaStream stream = this.pool.createStream();

	@AfterEach
	void close() {
		this.pools.close();
	}

	@Test
	void catchesAWriteIntoTheNextBufferAndAReadOfThePadding() {
		DeviceBuffer first = allocate(256);
		DeviceBuffer second = allocate(100);
		assertCaught(this.stream, writing(512), first, "past the end of the buffer of 256 bytes");
		assertCaught(this.stream, (launch) -> launch.read(launch.longArgument(0) + 100, 1), second,
				"buffer of 100 bytes");
	}

	@Test
	void catchesATwinThatStepsIntoTheNextBuffer() {
		DeviceBuffer one = allocate(256);
		DeviceBuffer other = allocate(256);
		assertThat(Math.abs(one.address() - other.address())).isEqualTo(256);
		assertCaught(this.stream, (launch) -> {
			for (int i = 0; i <= 64; i++) {
				launch.write(launch.longArgument(0) + 4L * i, ByteBuffer.allocate(4));
			}
		}, Math.min(one.address(), other.address()), "into the next");
	}

	@Test
	void catchesAClosedBufferAlsoThroughAStoredPointer() {
		DeviceBuffer closed = allocate(512);
		long address = closed.address();
		DeviceBuffer table = allocate(8).copyFrom(new long[] { address });
		closed.close();
		assertCaught(this.stream, writing(4), address, "no buffer was open");
		assertCaught(this.stream, (launch) -> launch.read(launch.read(launch.longArgument(0), 8).getLong(), 4), table,
				"no buffer was open");
	}

	@Test
	void knowsTheBuffersThatAreCutFromAReservation() {
		try (CudaScope scope = this.pools.scope().reserve(4096).open()) {
			DeviceBuffer first = scope.allocate(256);
			DeviceBuffer second = scope.allocate(256);
			long address = second.address();
			launch(scope.stream(), writing(256), address);
			second.close();
			scope.stream().synchronize();
			assertCaught(scope.stream(), writing(257), first, "past the end");
			assertCaught(scope.stream(), writing(1), address, "no buffer was open");
		}
	}

	@Test
	void allowsStoredPointersAndBuffersClosedAfterTheLaunch() {
		DeviceBuffer table = allocate(256);
		DeviceBuffer target = allocate(256).copyFrom(new int[] { 42 });
		table.copyFrom(new long[] { target.address() });
		int[] seen = new int[1];
		launch(this.stream,
				(launch) -> seen[0] = launch.read(launch.read(launch.longArgument(0), 256).getLong(), 256).getInt(),
				table.address());
		table.close();
		target.close();
		allocate(8);
		this.stream.synchronize();
		assertThat(seen).containsExactly(42);
		assertThat(this.simulator.violations()).isEmpty();
	}

	@Test
	void aGraphMayFollowPointersToLaterBuffersButNotOverrunItsOwn() {
		DeviceBuffer table = allocate(8);
		KernelTwin follow = (launch) -> launch.write(launch.read(launch.longArgument(0), 8).getLong(),
				ByteBuffer.wrap(new byte[] { 7 }));
		try (CudaGraph graph = this.stream.capture(() -> launch(this.stream, follow, table))) {
			DeviceBuffer later = allocate(1);
			table.copyFrom(new long[] { later.address() });
			graph.launch();
			assertThat(later.toByteArray()).containsExactly(7);
		}
		try (CudaGraph graph = this.stream.capture(() -> launch(this.stream, writing(9), table))) {
			graph.launch();
			assertThatIllegalStateException().isThrownBy(this.stream::synchronize)
				.withMessageContaining("past the end");
		}
	}

	private void assertCaught(CudaStream on, KernelTwin twin, Object argument, String cause) {
		int before = this.simulator.violations().size();
		launch(on, twin, argument);
		assertThatIllegalStateException().isThrownBy(on::synchronize).withMessageContaining(cause);
		assertThat(this.simulator.violations()).hasSize(before + 1);
	}

	private DeviceBuffer allocate(long bytes) {
		return this.pool.allocate(this.stream, bytes);
	}

	private static void launch(CudaStream on, KernelTwin twin, Object argument) {
		on.launch(CudaKernel.fromPtx(PTX, "k").withTwin(twin), Grid.of(1, 1), argument);
	}

	private static KernelTwin writing(int bytes) {
		return (launch) -> launch.write(launch.longArgument(0), ByteBuffer.allocate(bytes));
	}

}
