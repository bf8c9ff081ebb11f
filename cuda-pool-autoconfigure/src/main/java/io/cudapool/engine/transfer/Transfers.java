package io.cudapool.engine.transfer;

import java.nio.ByteBuffer;

import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.error.Internal;

/**
 * Checks and orders the copies into, out of and between device buffers.
 */
@Internal
public final class Transfers {

	private static final int THROUGH_HOST_BYTES = 8 << 20;

	private final HostCopies copies;

	public Transfers(HostCopies copies) {
		this.copies = copies;
	}

	public void zero(Span target) {
		requireRoom(target, 0);
		try (StreamWork work = StreamWork.at(target)) {
			work.zero(target);
		}
	}

	public void copy(Span target, Span source) {
		long bytes = source.size();
		requireRoom(target, bytes);
		target.requireOpen();
		source.requireOpen();
		long distance = Math.abs(target.address() - source.address());
		if (bytes == 0 || distance == 0) {
			return;
		}
		if (distance < bytes) {
			throw new IllegalArgumentException(
					"The source and the target of a copy overlap. Copy through a second buffer.");
		}
		if (!source.isReadableOn(target.home().device.id())) {
			copyThroughHost(target, source);
			return;
		}
		try (StreamWork work = StreamWork.at(target)) {
			long to = work.declareTarget(target);
			long from = work.declare(source.with(Span.READ_ONLY));
			work.queue((driver) -> driver.copy(to, from, bytes, work.handle()));
		}
	}

	private void copyThroughHost(Span target, Span source) {
		ByteBuffer bounce = ByteBuffer.allocate((int) Math.min(source.size(), THROUGH_HOST_BYTES));
		for (long done = 0; done < source.size(); done += bounce.limit()) {
			bounce.clear().limit((int) Math.min(bounce.capacity(), source.size() - done));
			download(new HostData(bounce), source.slice(done, bounce.limit()));
			upload(target.slice(done, bounce.limit()), new HostData(bounce.flip()));
		}
	}

	public void upload(Span target, PinnedMemory source) {
		requireRoom(target, source.size());
		try (StreamWork work = StreamWork.at(target)) {
			source.copyToDevice(work, work.write(target), source.size());
		}
	}

	public void download(PinnedMemory target, Span source) {
		requireEnough(source.size(), target.size());
		try (StreamWork work = StreamWork.at(source)) {
			target.copyFromDevice(work, work.read(source), target.size());
		}
	}

	public void upload(Span target, HostData source) {
		requireRoom(target, source.remainingBytes());
		try (StreamWork work = StreamWork.at(target)) {
			work.requireNoCapture("copy from the host");
			this.copies.copy(work, work.write(target), source, true);
		}
	}

	public void download(HostData target, Span source) {
		target.requireWritable();
		requireEnough(source.size(), target.remainingBytes());
		try (StreamWork work = StreamWork.at(source)) {
			work.requireNoCapture("copy to the host");
			this.copies.copy(work, work.read(source), target, false);
		}
	}

	private static void requireRoom(Span target, long bytes) {
		target.requireWritable();
		requireEnough(target.size(), bytes);
	}

	private static void requireEnough(long bufferBytes, long bytes) {
		if (bytes > bufferBytes) {
			throw new IndexOutOfBoundsException("A copy of " + bytes + " bytes does not fit a buffer of " + bufferBytes
					+ " bytes. Copy less, or allocate more.");
		}
	}

}
