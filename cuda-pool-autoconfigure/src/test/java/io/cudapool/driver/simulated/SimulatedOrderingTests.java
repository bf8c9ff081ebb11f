package io.cudapool.driver.simulated;

import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DriverCalls;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

class SimulatedOrderingTests extends SimulatedFixture {

	@Test
	void aWaitRunsOnlyWhatItNeeds() {
		long address = this.calls.allocate(64);
		fill(address, 1, this.first);
		long event = record(this.first);
		fill(address + 16, 2, this.first);
		fill(address + 32, 3, this.second);
		assertThat(this.calls.isEventComplete(event)).isFalse();
		assertThat(this.driver.queuedWork()).isEqualTo(3);
		this.calls.synchronizeEvent(event);
		assertThat(this.driver.queuedWork()).isEqualTo(2);
		this.calls.free(address);
		assertThat(this.driver.queuedWork()).isZero();
	}

	@Test
	void satisfiedWaitsCountAsComplete() {
		fill(this.calls.allocate(16), 1, this.first);
		this.calls.waitForEvent(this.second, record(this.first));
		assertThat(this.calls.isStreamIdle(this.second)).isFalse();
		assertThat(this.driver.step()).isTrue();
		assertThat(this.calls.isStreamIdle(this.second)).isTrue();
		assertThat(this.driver.step()).isFalse();
	}

	@Test
	void unorderedStreamsRaceInEveryInterleaving() {
		for (long seed = 0; seed < 10; seed++) {
			long address = this.calls.allocate(64);
			fill(address, 1, this.first);
			this.calls.copy(address + 32, address + 15, 16, this.second);
			long chosen = seed;
			assertViolation("race", () -> this.driver.step(chosen, 2));
		}
	}

	@Test
	void sharedReadsAndDisjointWritesDoNotRace() {
		long address = this.calls.allocate(64);
		fill(address, 7, 0);
		this.calls.synchronizeStream(0);
		this.calls.copy(address + 16, address, 16, this.first);
		this.calls.copy(address + 32, address, 16, this.second);
		this.driver.runAll();
		assertThat(read(address + 47, this.second)).isEqualTo((byte) 7);
		fill(address, 1, this.second);
		assertViolation("race", this.driver::runAll);
	}

	@Test
	void eventsOrderTransitively() {
		long address = this.calls.allocate(16);
		fill(address, 1, this.first);
		this.calls.waitForEvent(0, record(this.first));
		this.calls.waitForEvent(this.second, record(0));
		assertThat(read(address, this.second)).isEqualTo((byte) 1);
		fill(address, 2, 0);
		assertThat(read(address, 0)).isEqualTo((byte) 2);
	}

	@Test
	void aSuccessfulQueryOrdersLaterWork() {
		long address = this.calls.allocate(16);
		fill(address, 1, this.first);
		this.driver.runAll();
		assertThat(this.calls.isStreamIdle(this.first)).isTrue();
		assertThat(read(address, this.second)).isEqualTo((byte) 1);
	}

	@Test
	void aSynchronisationDoesNotOrderEarlierWorkEvenAfterPruning() {
		long address = this.calls.allocate(MIB);
		fill(address, 1, this.first);
		launch((launch) -> launch.read(address, 1), this.second);
		for (int i = 1; i < 2000; i++) {
			fill(address + 16 * i, 1, this.first);
			this.calls.synchronizeStream(this.first);
		}
		assertViolation("race", () -> this.calls.synchronizeStream(this.second));
	}

	@Test
	void aliasedMappingsRace() {
		long page = this.calls.createPage(0, 2 * MIB);
		fill(map(page), 1, this.first);
		fill(map(page), 2, this.second);
		assertViolation("race", this.driver::runAll);
	}

	@Test
	void aHoldBlocksWaitersButNotTheDriver() throws Exception {
		long address = this.calls.allocate(32);
		FutureTask<Void> waiter;
		try (SimulatedDriver.Hold hold = this.driver.hold(this.first)) {
			fill(address, 1, this.first);
			waiter = blocked(() -> this.calls.synchronizeStream(this.first));
			fill(address + 16, 2, this.second);
			this.driver.runAll();
			assertThat(this.calls.isStreamIdle(this.second)).isTrue();
			assertThat(this.calls.isStreamIdle(this.first)).isFalse();
			assertThat(waiter).isNotDone();
		}
		waiter.get();
		assertThat(this.driver.queuedWork()).isZero();
	}

	@Test
	void aStickyErrorWakesWaitersAndSparesOtherDevices() {
		this.driver.hold(this.first);
		FutureTask<Void> waiter = blocked(() -> this.calls.synchronizeStream(this.first));
		this.driver.injectStickyError(0);
		assertThatThrownBy(waiter::get).hasMessageContaining("error 700");
		assertCode(700, () -> this.calls.allocate(1));
		this.calls.setCurrentContext(this.calls.retainPrimaryContext(1));
		assertThat(this.calls.allocate(1)).isNotZero();
	}

	@Test
	void destroyedHandlesAreViolationsUntilReused() {
		long id = this.calls.streamId(this.first);
		long event = record(this.first);
		this.calls.destroyStream(this.first);
		this.calls.destroyEvent(event);
		assertViolation("destroyed stream", () -> this.calls.isStreamIdle(this.first));
		assertViolation("destroyed event", () -> this.calls.isEventComplete(event));
		assertThat(this.calls.createStream()).isEqualTo(this.first);
		assertThat(this.calls.streamId(this.first)).isNotEqualTo(id);
	}

	@Test
	void finishedStreamsLeaveTheClocks() {
		Machine machine = new Machine(this.calls.devices(), new ReentrantLock().newCondition());
		DriverCalls direct = new SimulatedCalls(machine);
		direct.setCurrentContext(direct.retainPrimaryContext(0));
		long address = direct.allocate(16);
		long event = direct.createEvent();
		for (int i = 1; i <= 20_000; i++) {
			long stream = direct.createStream();
			direct.waitForEvent(stream, event);
			direct.fill(address, (byte) i, 16, stream);
			direct.recordEvent(event, stream);
			direct.waitForEvent(0, event);
			direct.destroyStream(stream);
			if (i % 10 == 0) {
				assertThat(machine.streams.get(0).clock).hasSize(10);
				direct.synchronizeStream(0);
			}
		}
		assertThat(machine.streams.get(0).clock).isEmpty();
	}

	@Test
	void aCapturedGraphReplays() {
		long address = this.calls.allocate(32);
		this.calls.beginCapture(this.first, Cuda.CAPTURE_GLOBAL);
		this.calls.waitForEvent(this.second, record(this.first));
		this.calls.copy(address + 16, address, 16, this.second);
		this.calls.waitForEvent(this.first, record(this.second));
		long graph = this.calls.endCapture(this.first);
		assertThat(this.driver.queuedWork()).isZero();
		for (int value = 1; value < 3; value++) {
			fill(address, value, this.second);
			this.calls.launchGraph(graph, this.second);
			assertThat(read(address + 16, this.second)).isEqualTo((byte) value);
		}
	}

	@Test
	void unsafeCallsRuinACaptureUnlessRelaxed() {
		long outside = record(this.second);
		this.calls.beginCapture(this.first, Cuda.CAPTURE_GLOBAL);
		assertThat(this.calls.exchangeCaptureMode(Cuda.CAPTURE_RELAXED)).isEqualTo(Cuda.CAPTURE_GLOBAL);
		assertThat(this.calls.isEventComplete(outside)).isTrue();
		assertThat(this.calls.endCapture(this.first)).isNotZero();
		this.calls.beginCapture(this.first, Cuda.CAPTURE_GLOBAL);
		assertCode(907, () -> this.calls.isEventComplete(record(this.first)));
		assertCode(901, () -> this.calls.endCapture(this.first));
		this.calls.beginCapture(this.first, Cuda.CAPTURE_GLOBAL);
		FutureTask<Boolean> query = new FutureTask<>(() -> this.calls.isEventComplete(outside));
		new Thread(query).start();
		assertThatThrownBy(query::get).hasMessageContaining("error 900");
		assertThat(this.calls.isCapturing(this.first)).isTrue();
		assertCode(901, () -> this.calls.endCapture(this.first));
		assertThat(this.calls.isCapturing(this.first)).isFalse();
	}

}
