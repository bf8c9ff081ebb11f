package io.cudapool.engine.memory;

import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.IntPredicate;
import java.util.function.Supplier;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * The engine's view of a buffer of any kind: some bytes of a block, for as long as one
 * generation holds it.
 *
 * @param releases those of the device that it belongs to
 * @param flags of {@link #VIEW}, {@link #READ_ONLY}, {@link #MISS} and {@link #ZEROED}
 */
@Internal
public record Span(Releases releases, DeviceStream home, Block block, long generation, long address, long size,
		int flags) {

	/** A slice or a view, which does not own the block. */
	public static final int VIEW = 1;

	public static final int READ_ONLY = 2;

	/** The pool had to create or map memory for it. */
	public static final int MISS = 4;

	/** Its zeroing was queued as it was allocated. */
	public static final int ZEROED = 8;

	public boolean has(int flag) {
		return (this.flags & flag) != 0;
	}

	/** Whether its generation still holds the block. */
	public boolean isHeld() {
		return this.block.generation() == this.generation;
	}

	public boolean isClosed() {
		return !isHeld() || this.home.device.isClosed();
	}

	public void requireOpen() {
		if (isClosed()) {
			throw closed();
		}
	}

	/** Throws if the pool's own writes to it are refused. */
	public void requireWritable() {
		if (has(READ_ONLY)) {
			throw new UnsupportedOperationException("Cannot write to " + this + ". Use the buffer that it views.");
		}
		Residency residency = Lease.residencyOf(this.block);
		if (residency != null && isHeld()) {
			residency.requireWritable();
		}
	}

	public Span slice(long offset, long bytes) {
		return new Span(this.releases, this.home, this.block, this.generation, this.address + offset, bytes,
				this.flags | VIEW);
	}

	public Span with(int flag) {
		return new Span(this.releases, this.home, this.block, this.generation, this.address, this.size,
				this.flags | flag);
	}

	/**
	 * Gives the block another home. No work on it may be left on the earlier one, and
	 * nothing may be attached to it.
	 */
	public Span movedTo(DeviceStream stream) {
		stream.cache.adopt(this.block);
		return new Span(this.releases, stream, this.block, this.generation, this.address, this.size, this.flags);
	}

	public void close() {
		this.releases.close(this.home, this.block, this.generation);
	}

	/** Closes a span that could not be handed out. The caller has a failure to throw. */
	public void takeBack() {
		this.releases.takeBack(this.home, this.block, this.generation);
	}

	/**
	 * Keeps the block from being reused until {@link #relinquish}, even if it is closed.
	 */
	void retain() {
		if (!tryRetain()) {
			throw closed();
		}
	}

	boolean tryRetain() {
		return !this.home.device.isClosed() && this.home.cache.retain(this.block, this.generation);
	}

	void relinquish() {
		this.releases.relinquish(this.home, this.block);
	}

	/**
	 * Keeps the memory from being reused, even if it is closed, until the result is run.
	 */
	public Runnable hold() {
		retain();
		try {
			Residency residency = Lease.residencyOf(this.block);
			if (residency == null) {
				return this::relinquish;
			}
			List<Runnable> steps = List.of(() -> residency.release(null), this::relinquish);
			Runnable release = () -> Cleanup.each(steps, Runnable::run);
			residency.hold();
			return release;
		}
		catch (RuntimeException | Error ex) {
			relinquish();
			throw ex;
		}
	}

	void withLease(Consumer<Lease> action) {
		retain();
		try {
			action.accept(Lease.attachTo(this.block));
		}
		finally {
			relinquish();
		}
	}

	public void label(String label) {
		withLease((lease) -> this.releases.labels.label(lease, this.block.size(), label));
	}

	/**
	 * Notes that another stream uses it, without making that stream wait. The stream is
	 * not a borrowed one.
	 */
	public void noteUseOn(DeviceStream stream) {
		if (stream != this.home) {
			withLease((lease) -> lease.addUser(stream, true));
		}
	}

	public void markLongLived() {
		withLease((lease) -> this.releases.longLived.add(lease, this.block));
	}

	/**
	 * The heap's bytes that closing it would give back, unless they count as long-lived.
	 */
	public long shortLivedBytes() {
		Lease lease = Lease.of(this.block);
		long bytes = (lease == null || (lease.disposer == null && !lease.longLived)) ? this.block.size() : 0;
		return isClosed() ? 0 : bytes;
	}

	public boolean isReadableOn(int device) {
		if (this.home.device.id() == device) {
			return true;
		}
		Lease lease = Lease.of(this.block);
		IntPredicate peers = (lease != null) ? lease.peers : null;
		return ((peers != null) ? peers : this.releases.peers).test(device);
	}

	/** A stamp for the work so far on one of the streams that use it. */
	long stampOn(DeviceStream stream) {
		return (stream.guard != null) ? stream.guard.stamp(() -> isHeld() && this.block.size() > 0)
				: stream.timeline.stamp();
	}

	/**
	 * Runs a host access while the memory cannot be freed.
	 * @param action given the work that is queued on the memory so far
	 */
	public <T extends @Nullable Object> T whileOpen(Function<Supplier<@Nullable Fence>, T> action) {
		retain();
		try {
			this.home.device.context.enter();
			try {
				return action.apply(this::pendingWork);
			}
			finally {
				this.home.device.context.exit();
			}
		}
		finally {
			relinquish();
		}
	}

	private @Nullable Fence pendingWork() {
		Fence fence = Fence.add(null, this.home.timeline, stampOn(this.home));
		for (DeviceStream user : Lease.usersOf(this.block)) {
			fence = Fence.add(fence, user.timeline, stampOn(user));
		}
		return fence;
	}

	IllegalStateException closed() {
		return new IllegalStateException(
				"This buffer of " + Text.bytes(this.size) + " is closed" + (this.home.device.isClosed()
						? ", because its pool is." : ". A scope closes its buffers when it ends."));
	}

	@Override
	public String toString() {
		return "DeviceBuffer[device=" + this.home.device.id() + ", address=0x" + Long.toHexString(this.address)
				+ ", size=" + Text.bytes(this.size) + (has(READ_ONLY) ? ", read-only" : "")
				+ (isClosed() ? ", closed" : "") + "]";
	}

}
