package io.cudapool;

import java.lang.ref.Reference;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;
import java.util.List;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.Grid;
import io.cudapool.engine.Scope;
import io.cudapool.engine.memory.Leak;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.SpanOwner;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.transfer.HostData;
import io.cudapool.error.CudaPoolException;

/**
 * One piece of GPU work: a device, a stream on loan, and buffers that are closed when the
 * scope ends. Its allocations wait on a full pool, as {@code acquire} does. Ending it
 * waits for its queued work, so a fault surfaces in the scope that caused it. Safe for
 * use from any thread.
 *
 * @see CudaPools#call
 * @see CudaPools#scope
 */
public final class CudaScope implements AutoCloseable {

	final Scope scope;

	private final CudaStream stream;

	CudaScope(DevicePool pool, Scope scope) {
		this.scope = scope;
		this.stream = pool.lentStream(scope);
	}

	public DevicePool pool() {
		return this.stream.pool();
	}

	/**
	 * The scope's stream. Other scopes use it after this one, or under load beside it.
	 */
	public CudaStream stream() {
		this.scope.use();
		return this.stream;
	}

	/** A buffer of zeros. It may be closed before the scope is. */
	public DeviceBuffer allocate(long bytes) {
		DeviceBuffer buffer = allocateUninitialized(bytes);
		try {
			this.scope.zeroed(buffer.span());
			return buffer;
		}
		catch (CudaPoolException ex) {
			this.scope.noteFailure(ex);
			throw ex;
		}
	}

	/**
	 * As {@link #allocate}, without the zeroing, for a buffer whose every byte will be
	 * overwritten. Until then it may hold an earlier request's data.
	 */
	public DeviceBuffer allocateUninitialized(long bytes) {
		this.scope.use();
		try {
			Span span = this.scope.takeReserved(bytes);
			span = (span != null) ? span : this.scope.takePlain(bytes);
			if (span != null) {
				return new DeviceBuffer(this.stream, span);
			}
			DeviceBuffer buffer = new DeviceBuffer(this.stream, this.scope.acquire(bytes));
			this.stream.device.leaks.consider(buffer.span(), Leak.DEVICE, buffer, this, null);
			return buffer;
		}
		catch (CudaPoolException ex) {
			this.scope.noteFailure(ex);
			throw ex;
		}
	}

	/** The same as {@link #allocate}. */
	public DeviceBuffer allocateZeroed(long bytes) {
		return allocate(bytes);
	}

	/** A buffer with the remaining elements of an NIO buffer of any type. */
	public DeviceBuffer upload(Buffer data) {
		try {
			return allocateUninitialized(new HostData(data).remainingBytes()).copyFrom(data);
		}
		catch (CudaPoolException ex) {
			this.scope.noteFailure(ex);
			throw ex;
		}
	}

	public DeviceBuffer upload(PinnedBuffer data) {
		try {
			return allocateUninitialized(data.sizeBytes()).copyFrom(data);
		}
		catch (CudaPoolException ex) {
			this.scope.noteFailure(ex);
			throw ex;
		}
	}

	public DeviceBuffer upload(byte[] data) {
		return upload(ByteBuffer.wrap(data));
	}

	public DeviceBuffer upload(short[] data) {
		return upload(ShortBuffer.wrap(data));
	}

	public DeviceBuffer upload(int[] data) {
		return upload(IntBuffer.wrap(data));
	}

	public DeviceBuffer upload(long[] data) {
		return upload(LongBuffer.wrap(data));
	}

	public DeviceBuffer upload(float[] data) {
		return upload(FloatBuffer.wrap(data));
	}

	public DeviceBuffer upload(double[] data) {
		return upload(DoubleBuffer.wrap(data));
	}

	/**
	 * Lets one of the scope's buffers outlive it. You must then close the buffer
	 * yourself, so call this when nothing more can fail. If it was cut from a
	 * reservation, the rest of that goes back when the scope ends, except with the
	 * {@code driver} allocator, which cannot split a block.
	 * @return the same buffer
	 * @throws IllegalArgumentException if the scope would not have closed it, or it is a
	 * slice
	 */
	public <T extends DeviceMemory> T keep(T buffer) {
		this.scope.use();
		Span span = ((buffer instanceof SpanOwner owner) ? owner.span() : buffer.asBuffer().span());
		if (span.has(Span.VIEW) || !this.scope.disown(span)) {
			throw new IllegalArgumentException("Cannot keep " + buffer
					+ ": pass an open buffer as this scope returned it, not a slice or a view, and only once.");
		}
		return buffer;
	}

	/** Queues a kernel on the scope's stream; see {@link CudaStream#launch}. */
	public void launch(CudaKernel kernel, Grid grid, Object... arguments) {
		try {
			stream().launch(kernel, grid, arguments);
		}
		catch (CudaPoolException ex) {
			this.scope.noteFailure(ex);
			throw ex;
		}
	}

	/** Takes what the scope needs before it starts. */
	void prepare(List<Group> groups, long reserved) {
		if (!groups.isEmpty() || reserved > 0) {
			this.scope.prepare(groups, reserved, this::watch);
		}
	}

	CompletableFuture<?> prepareAsync(List<Group> groups, long reserved) {
		return (!groups.isEmpty() || reserved > 0) ? this.scope.prepareAsync(groups, reserved, this::watch)
				: CompletableFuture.completedFuture(null);
	}

	private void watch(Span reservation) {
		this.stream.device.leaks.consider(reservation, Leak.DEVICE, this, null, null);
	}

	/** Closes the buffers, waits for the queued work and gives the stream back. */
	@Override
	public void close() {
		try {
			this.scope.close();
			this.scope.closedByUser(null);
		}
		catch (RuntimeException | Error ex) {
			this.scope.noteFailure(ex);
			this.scope.closedByUser(ex);
			throw ex;
		}
		finally {
			// Or the leak detector could see it collected before its buffers are closed.
			Reference.reachabilityFence(this);
		}
	}

	@Override
	public String toString() {
		return "CudaScope[device=" + pool().id() + ", holding " + MemorySize.format(this.scope.heldBytes()) + "]";
	}

}
