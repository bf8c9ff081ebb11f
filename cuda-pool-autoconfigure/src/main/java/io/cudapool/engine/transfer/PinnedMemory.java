package io.cudapool.engine.transfer;

import java.nio.ByteBuffer;
import java.util.Objects;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;
import java.util.function.Function;

import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.LeakTracker;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.memory.Tracked;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * A block of pinned host memory, and the queued copies that use it. Reads wait for the
 * copies into it, and writes for all of them.
 */
@Internal
public final class PinnedMemory implements Tracked {

	private final PinnedHeap.Backing backing;

	private final @Nullable Block block;

	private final long address;

	private final long size;

	/** Guards the fields below, and keeps the buffer open during an access. */
	private final ReentrantLock lock = new ReentrantLock();

	private @Nullable Fence uploads;

	private @Nullable Fence downloads;

	private volatile boolean closed;

	private volatile boolean longLived;

	private LeakTracker.@Nullable Watch watch;

	private final boolean miss;

	PinnedMemory(PinnedHeap.Backing backing, @Nullable Block block, long size, boolean miss) {
		this.miss = miss;
		this.backing = backing;
		this.block = block;
		this.address = (block != null) ? block.address() : 0;
		this.size = size;
	}

	/**
	 * Offers it to the leak tracker. {@code holder} is what the user closes it through.
	 */
	public void watchWith(Object holder) {
		LeakTracker leaks = this.backing.owner().leaks();
		if (this.size > 0 && leaks.isDue(this.miss)) {
			this.lock.lock();
			try {
				this.watch = leaks.watch(this, holder, null, null);
			}
			finally {
				this.lock.unlock();
			}
		}
	}

	public void markLongLived() {
		requireOpen();
		this.longLived = true;
	}

	@Override
	public String kind() {
		return "pinned";
	}

	@Override
	public long address() {
		return this.address;
	}

	@Override
	public long size() {
		return this.size;
	}

	@Override
	public boolean isOpen() {
		return !this.closed;
	}

	@Override
	public boolean isLongLived() {
		return this.longLived;
	}

	@Override
	public @Nullable String label() {
		return null;
	}

	public boolean isClosed() {
		return this.closed || this.backing.owner().device().isClosed();
	}

	public ByteBuffer unsafeWindow(long offset, int bytes) {
		Objects.checkFromIndexSize(offset, bytes, this.size);
		return whileOpen((pending) -> {
			Fence.await(pending);
			return (bytes == 0) ? ByteBuffer.allocateDirect(0) : window(offset, bytes);
		});
	}

	/** Blocks until the copies that are queued so far have ended. */
	public void synchronize() {
		Fence.await(whileOpen((pending) -> pending));
	}

	public void write(long offset, long bytes, HostData source) {
		access(offset, bytes, true, source::readInto);
	}

	public void read(long offset, long bytes, HostData target) {
		access(offset, bytes, false, target::writeFrom);
	}

	void zero() {
		access(0, this.size, true, HostWindows::zero);
	}

	private void access(long offset, long bytes, boolean write, Consumer<ByteBuffer> action) {
		Objects.checkFromIndexSize(offset, bytes, this.size);
		whileOpen((pending) -> {
			if (write) {
				Fence.outlast(pending);
			}
			else {
				Fence.await(this.downloads);
			}
			HostWindows.forEach(this::window, offset, bytes, action);
			return true;
		});
	}

	private ByteBuffer window(long offset, int length) {
		return this.backing.owner().calls().hostWindow(this.address + offset, length);
	}

	void copyToDevice(StreamWork work, long target, long bytes) {
		whileOpen((pending) -> {
			this.uploads = copy(work, target, this.address, bytes, this.downloads, this.uploads);
			return true;
		});
	}

	void copyFromDevice(StreamWork work, long source, long bytes) {
		whileOpen((pending) -> {
			this.downloads = copy(work, this.address, source, bytes, pending, this.downloads);
			return true;
		});
	}

	private static @Nullable Fence copy(StreamWork work, long target, long source, long bytes, @Nullable Fence after,
			@Nullable Fence copies) {
		work.requireNoCapture("copy pinned memory");
		if (bytes == 0) {
			return copies;
		}
		DeviceStream stream = work.stream;
		Fence.orderBefore(after, stream.timeline);
		work.queue((driver) -> driver.copy(target, source, bytes, work.handle()));
		return Fence.add(copies, stream.timeline, stream.timeline.recordOrWait());
	}

	private <T extends @Nullable Object> T whileOpen(Function<@Nullable Fence, T> action) {
		this.lock.lock();
		try {
			requireOpen();
			this.backing.owner().device().context.enter();
			try {
				return action.apply(Fence.union(this.uploads, this.downloads));
			}
			finally {
				this.backing.owner().device().context.exit();
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	public void requireOpen() {
		if (isClosed()) {
			throw new IllegalStateException("This pinned buffer of " + Text.bytes(this.size) + " is closed.");
		}
	}

	/**
	 * Gives the memory back without waiting for its copies. Closing again does nothing.
	 */
	@Override
	public void close() {
		this.lock.lock();
		try {
			if (!this.closed && this.block != null) {
				this.backing.heap().give(this.block, 0, Fence.union(this.uploads, this.downloads));
			}
			this.closed = true;
			if (this.watch != null) {
				this.watch.end();
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	@Override
	public String toString() {
		return "PinnedBuffer[address=0x" + Long.toHexString(this.address) + ", size=" + Text.bytes(this.size)
				+ (isClosed() ? ", closed" : "") + "]";
	}

}
