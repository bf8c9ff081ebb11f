package io.cudapool;

import io.cudapool.error.CudaOutOfMemoryException.Reason;
import jdk.jfr.Category;
import jdk.jfr.DataAmount;
import jdk.jfr.Event;
import jdk.jfr.FlightRecorder;
import jdk.jfr.Label;
import jdk.jfr.Name;
import jdk.jfr.Timespan;

/**
 * The Flight Recorder's events. No event class is loaded until a recorder runs, so a
 * runtime without the {@code jdk.jfr} module works too.
 */
final class FlightEvents {

	private static final boolean PRESENT = ModuleLayer.boot().findModule("jdk.jfr").isPresent();

	private FlightEvents() {
	}

	private static boolean isOn() {
		return PRESENT && FlightRecorder.isInitialized();
	}

	static void miss(Device device, long bytes, long nanos) {
		if (isOn()) {
			Miss.emit(device, bytes, nanos);
		}
	}

	static void waited(Device device, long bytes, long nanos) {
		if (isOn()) {
			Wait.emit(device, bytes, nanos);
		}
	}

	static void trimmed(Device device, long bytes) {
		if (bytes > 0 && isOn()) {
			Trim.emit(device, bytes);
		}
	}

	static void failure(Device device, long bytes, Reason reason) {
		if (isOn()) {
			Failure.emit(device, bytes, reason);
		}
	}

	@Category("CUDA Pool")
	abstract static class PoolEvent extends Event {

		@Label("Device")
		int device;

		@Label("Bytes")
		@DataAmount
		long bytes;

		@Label("Reserved Bytes")
		@DataAmount
		long reservedBytes;

		final void commitFor(Device source, long amount) {
			this.device = source.id();
			this.bytes = amount;
			this.reservedBytes = source.heap.reserved();
			commit();
		}

	}

	@Name("io.cudapool.Miss")
	@Label("Pool Miss")
	static final class Miss extends PoolEvent {

		@Label("Time Taken")
		@Timespan
		long timeTaken;

		static void emit(Device device, long bytes, long nanos) {
			Miss event = new Miss();
			event.timeTaken = nanos;
			event.commitFor(device, bytes);
		}

	}

	@Name("io.cudapool.Wait")
	@Label("Wait for Memory")
	static final class Wait extends PoolEvent {

		@Label("Time Waited")
		@Timespan
		long timeWaited;

		static void emit(Device device, long bytes, long nanos) {
			Wait event = new Wait();
			event.timeWaited = nanos;
			event.commitFor(device, bytes);
		}

	}

	@Name("io.cudapool.Trim")
	@Label("Pool Trim")
	static final class Trim extends PoolEvent {

		static void emit(Device device, long bytes) {
			new Trim().commitFor(device, bytes);
		}

	}

	@Name("io.cudapool.Failure")
	@Label("Refused Request")
	static final class Failure extends PoolEvent {

		@Label("Reason")
		String reason = "";

		static void emit(Device device, long bytes, Reason reason) {
			Failure event = new Failure();
			event.reason = reason.name();
			event.commitFor(device, bytes);
		}

	}

}
