package io.cudapool.driver.simulated;

import java.nio.ByteBuffer;
import java.util.List;

import io.cudapool.driver.Cuda;
import org.junit.jupiter.api.Test;

/** A destroyed stream's handle can crash a real driver, whichever call is given it. */
class DeadHandleTests extends SimulatedFixture {

	@Test
	void everyCallThatTakesAStreamReportsADeadOne() {
		long memory = this.calls.allocate(16);
		long managed = this.calls.allocateManaged(16, Cuda.ATTACH_GLOBAL);
		long event = record(this.second);
		long dead = this.first;
		this.calls.destroyStream(dead);
		List<Runnable> uses = List.of(() -> this.calls.streamId(dead), () -> this.calls.isCapturing(dead),
				() -> this.calls.streamContext(dead), () -> this.calls.isStreamIdle(dead),
				() -> this.calls.synchronizeStream(dead), () -> this.calls.destroyStream(dead),
				() -> this.calls.recordEvent(event, dead), () -> this.calls.waitForEvent(dead, event),
				() -> this.calls.beginCapture(dead, Cuda.CAPTURE_RELAXED), () -> this.calls.endCapture(dead),
				() -> this.calls.launchGraph(1, dead), () -> this.calls.copy(memory, memory, 0, dead),
				() -> this.calls.copyToDevice(memory, ByteBuffer.allocateDirect(1), dead), () -> read(memory, dead),
				() -> fill(memory, 1, dead), () -> this.calls.prefetch(managed, 16, 0, dead),
				() -> this.calls.attach(dead, managed, Cuda.ATTACH_GLOBAL), () -> this.calls.freeAsync(0, dead),
				() -> this.calls.allocateFromPool(this.calls.defaultPool(0), 16, dead), () -> launch(null, dead));
		uses.forEach((use) -> assertViolation("destroyed stream", use));
	}

}
