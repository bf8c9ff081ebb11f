package io.cudapool.engine.base;

import java.util.function.LongSupplier;

import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.Internal;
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
@Internal
public final class FlightEvents {

	private static final boolean PRESENT = ModuleLayer.boot().findModule("jdk.jfr").isPresent();

	private final int device;

	private final LongSupplier reserved;

	public FlightEvents(int device, LongSupplier reserved) {
		this.device = device;
		this.reserved = reserved;
	}

	private static boolean isOn() {
		return PRESENT && FlightRecorder.isInitialized();
	}

	public void miss(long bytes, long nanos) {
		if (isOn()) {
			Log.quietly("A Flight Recorder event", () -> Miss.emit(this, bytes, nanos));
		}
	}

	public void waited(long bytes, long nanos) {
		if (isOn()) {
			Log.quietly("A Flight Recorder event", () -> Wait.emit(this, bytes, nanos));
		}
	}

	public void trimmed(long bytes) {
		if (bytes > 0 && isOn()) {
			Log.quietly("A Flight Recorder event", () -> Trim.emit(this, bytes));
		}
	}

	public void failure(long bytes, Reason reason) {
		if (isOn()) {
			Log.quietly("A Flight Recorder event", () -> Failure.emit(this, bytes, reason));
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

		final void commitFor(FlightEvents source, long amount) {
			this.device = source.device;
			this.bytes = amount;
			this.reservedBytes = source.reserved.getAsLong();
			commit();
		}

	}

	@Name("io.cudapool.Miss")
	@Label("Pool Miss")
	static final class Miss extends PoolEvent {

		@Label("Time Taken")
		@Timespan
		long timeTaken;

		static void emit(FlightEvents device, long bytes, long nanos) {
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

		static void emit(FlightEvents device, long bytes, long nanos) {
			Wait event = new Wait();
			event.timeWaited = nanos;
			event.commitFor(device, bytes);
		}

	}

	@Name("io.cudapool.Trim")
	@Label("Pool Trim")
	static final class Trim extends PoolEvent {

		static void emit(FlightEvents device, long bytes) {
			new Trim().commitFor(device, bytes);
		}

	}

	@Name("io.cudapool.Failure")
	@Label("Refused Request")
	static final class Failure extends PoolEvent {

		@Label("Reason")
		String reason = "";

		static void emit(FlightEvents device, long bytes, Reason reason) {
			Failure event = new Failure();
			event.reason = reason.name();
			event.commitFor(device, bytes);
		}

	}

}
