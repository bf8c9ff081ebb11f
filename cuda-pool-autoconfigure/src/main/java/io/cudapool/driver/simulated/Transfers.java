package io.cudapool.driver.simulated;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.simulated.AddressSpace.Engine;

/** The queued calls that move bytes or change where managed memory lives. */
final class Transfers {

	private final Machine machine;

	Transfers(Machine machine) {
		this.machine = machine;
	}

	void copy(long target, long source, long bytes, long stream) {
		AddressSpace space = this.machine.space;
		submit(stream, "copy", bytes,
				(work) -> space.write(work, Engine.COPY, target, space.read(work, Engine.COPY, source, bytes)));
	}

	void copyToDevice(long target, ByteBuffer source, long stream) {
		checkDirect(source);
		List<Run> runs = Run.copyOf(source);
		submit(stream, "copyToDevice", source.remaining(),
				(work) -> this.machine.space.write(work, Engine.COPY, target, runs));
	}

	void copyToHost(ByteBuffer target, long source, long handle) {
		checkDirect(target);
		Stream stream = this.machine.streams.forHost(handle);
		int bytes = target.remaining();
		// The work can outlive a wait that fails, so it must not hold the caller's
		// buffer.
		List<Run> runs = new ArrayList<>();
		submit(handle, "copyToHost", bytes,
				(work) -> runs.addAll(this.machine.space.read(work, Engine.COPY, source, bytes)));
		this.machine.synchronize(stream.tail());
		if (bytes > 0 && runs.isEmpty()) {
			throw new IllegalStateException("The copy failed while another thread ran it. See violations().");
		}
		ByteBuffer rest = target.duplicate();
		runs.forEach((run) -> run.putInto(rest));
	}

	void fill(long address, byte value, long bytes, long stream) {
		submit(stream, "fill", bytes,
				(work) -> this.machine.space.write(work, Engine.KERNEL, address, List.of(Run.repeating(value, bytes))));
	}

	void prefetch(long address, long bytes, int device, long handle) {
		this.machine.allocations.managed(address, bytes);
		Device own = this.machine.streams.get(handle).context.device;
		if (!((device == -1) ? own : this.machine.contexts.device(device)).info.concurrentManagedAccess()) {
			throw new Refusal(Cuda.ERROR_INVALID_DEVICE, "prefetching needs concurrent managed access");
		}
		// It takes its turn in the stream, but changes no byte and so races with nothing.
		submit(handle, "prefetch", bytes, (work) -> {
		});
	}

	void attach(long handle, long address, int flags) {
		Stream stream = this.machine.uncaptured(handle);
		Region region = this.machine.allocations.managed(address, 1);
		boolean single = flags == Cuda.ATTACH_SINGLE;
		Refusal.require(region.address == address, "not the start of the allocation");
		Refusal.require(single || flags == Cuda.ATTACH_GLOBAL || flags == Cuda.ATTACH_HOST, "not an attach flag");
		Refusal.require(!single || stream != stream.context.legacy,
				"memory cannot be attached singly to the null stream");
		this.machine.scheduler.settle(this.machine.scheduler.mark(stream, "attach", (work) -> {
			region.attachment = flags;
			region.attachedTo = single ? stream : null;
		}));
	}

	private void submit(long handle, String name, long bytes, Consumer<Work> action) {
		this.machine.contexts.current();
		Refusal.require(bytes >= 0, "the size is negative");
		Stream stream = this.machine.streams.forWork(handle);
		if (bytes > 0) {
			this.machine.streams.submit(stream, name, action);
		}
	}

	private static void checkDirect(ByteBuffer buffer) {
		if (!buffer.isDirect()) {
			throw new IllegalArgumentException("The driver copies only direct buffers. Use ByteBuffer.allocateDirect.");
		}
	}

}
