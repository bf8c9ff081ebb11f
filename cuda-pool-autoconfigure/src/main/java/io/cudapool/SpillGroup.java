package io.cudapool;

import java.util.Objects;

import io.cudapool.engine.base.Text;
import io.cudapool.engine.spill.Group;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaPoolException;

/**
 * A set of buffers that may leave the card while it is idle, and comes back at the same
 * addresses when it is next used. Safe for use from any thread.
 * <p>
 * Its buffers are ordinary {@link DeviceBuffer}s, and keep their bytes and addresses for
 * life. The pool's own copies and launches bring the group back by themselves. Your own
 * CUDA calls may touch its memory only inside a scope that is {@linkplain ScopeSpec#using
 * using} it.
 *
 * @see DeviceAllocator#createSpillGroup
 */
public final class SpillGroup implements AutoCloseable {

	private final DevicePool pool;

	private final Group group;

	SpillGroup(DevicePool pool, Group group) {
		this.pool = pool;
		this.group = group;
	}

	public String name() {
		return this.group.name;
	}

	public DevicePool pool() {
		return this.pool;
	}

	/**
	 * A buffer with undefined contents, at home on the default stream. It waits as
	 * {@code acquire} does.
	 * @throws CudaOutOfMemoryException after the pool's timeout, or at once if the whole
	 * group could then never fit
	 * @throws IllegalStateException if the group is closed or unchanging
	 */
	public DeviceBuffer allocate(long bytes) {
		return allocate(this.pool.defaultStream(), bytes);
	}

	/** As {@link #allocate(long)}, with a home stream. */
	public DeviceBuffer allocate(CudaStream stream, long bytes) {
		try {
			return new DeviceBuffer(stream, this.group.allocate(stream.state, bytes));
		}
		catch (CudaPoolException ex) {
			this.pool.engine().refusals.countError(this.group.account(), ex);
			throw ex;
		}
	}

	/**
	 * Says that the group is filled and will not change. It then keeps its copy on the
	 * host, and after the first time leaves without copying. The pool refuses copies into
	 * it and new buffers in it. A kernel that is given one of its buffers, and not a
	 * {@linkplain DeviceBuffer#asReadOnly read-only view}, may write, so the next spill
	 * copies the group again.
	 */
	public SpillGroup markUnchanging() {
		this.group.markUnchanging();
		return this;
	}

	/**
	 * Lets the group be dropped when {@code spill.limit} is reached. On its next use its
	 * buffers are zeroed, and {@code reload} fills them again. That runs on a thread of
	 * the pool's, and only that thread may use the group meanwhile. If it throws, the
	 * request gets the exception, and the next one tries again. Functions that use each
	 * other's dropped groups get an {@link IllegalStateException}.
	 * <p>
	 * Call this once the group is filled. After any later write, which includes a launch
	 * with a buffer that is not a {@linkplain DeviceBuffer#asReadOnly read-only view},
	 * the group is not dropped until this is called again.
	 */
	public SpillGroup reloadWith(Runnable reload) {
		this.group.reloadWith(Objects.requireNonNull(reload, "reload"));
		return this;
	}

	/**
	 * Moves the group off the card now, after its queued work, and returns whether it is
	 * off. It stays while something holds it, or if it has nowhere to go.
	 */
	public boolean spill() {
		return this.group.spill();
	}

	/** Whether it is on the card at this moment. */
	public boolean isResident() {
		return this.group.isResident();
	}

	/**
	 * The device memory that it takes while it is resident: its buffers, in pages of 2
	 * MiB or more.
	 */
	public long sizeBytes() {
		return this.group.size();
	}

	public boolean isClosed() {
		return this.group.isClosed();
	}

	/** Closes all its buffers. The memory goes back once their work has ended. */
	@Override
	public void close() {
		this.group.close();
	}

	Group engine() {
		return this.group;
	}

	@Override
	public String toString() {
		return "SpillGroup[" + Text.quote(name()) + ", device=" + this.pool.id() + ", size="
				+ MemorySize.format(sizeBytes()) + (isClosed() ? ", closed" : isResident() ? "" : ", spilled") + "]";
	}

}
