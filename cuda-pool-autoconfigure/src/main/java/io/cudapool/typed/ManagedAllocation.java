package io.cudapool.typed;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.function.ToLongFunction;

import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.base.Closers;
import io.cudapool.engine.memory.Disposer;
import io.cudapool.engine.memory.ManagedAccount;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.transfer.HostWindows;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.CudaPoolException;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * The bytes behind a {@link ManagedMemory}: their lifetime, and the host's way to them.
 * <p>
 * A host access pins the buffer and enters the context, so neither a close nor a shutdown
 * frees the memory under it. Invariant: memory that is not empty is charged to the
 * account exactly while {@link #closer} is registered with the pool. It takes no lock.
 */
final class ManagedAllocation {

	final DeviceBuffer buffer;

	private final DevicePool pool;

	private final DeviceContext context;

	private final long address;

	private final Runnable closer = this::letGo;

	private final AtomicReference<Fate> fate = new AtomicReference<>(Fate.OPEN);

	private volatile boolean gone;

	private ManagedAllocation(CudaStream stream, long address, long bytes) {
		this.pool = stream.pool();
		this.context = Internals.engine(this.pool).lifecycle.context;
		this.address = address;
		this.buffer = Internals.buffer(stream, Internals.engine(this.pool).releases.adopt(Internals.stream(stream),
				address, bytes, new Disposal(), (peer) -> true));
	}

	/** Charges the bytes, and takes over the memory that {@code source} answers. */
	static ManagedAllocation open(CudaStream stream, long bytes, ToLongFunction<DriverCalls> source) {
		try {
			return take(stream, bytes, source);
		}
		catch (CudaPoolException ex) {
			if (stream.pool().state() != DeviceState.CLOSED) {
				Internals.engine(stream.pool()).managed.failures.count(ex);
			}
			throw ex;
		}
	}

	private static ManagedAllocation take(CudaStream stream, long bytes, ToLongFunction<DriverCalls> source) {
		DevicePool pool = stream.pool();
		Internals.engine(pool).lifecycle.requireUsable();
		if (!pool.device().supportsManagedMemory()) {
			throw new UnsupportedOperationException(
					"Device " + pool.id() + " has no managed memory. Use device buffers and copy.");
		}
		try (StreamWork work = new StreamWork(Internals.stream(stream))) {
			work.requireNoCapture("allocate managed memory");
			return (bytes == 0) ? new ManagedAllocation(stream, 0, 0) : charged(stream, bytes, source);
		}
	}

	private static ManagedAllocation charged(CudaStream stream, long bytes, ToLongFunction<DriverCalls> source) {
		ManagedAccount account = Internals.engine(stream.pool()).managed;
		account.charge(bytes);
		ManagedAllocation result = null;
		try {
			result = Internals.stream(stream).device.context.call((driver) -> {
				ManagedAllocation allocation = new ManagedAllocation(stream, source.applyAsLong(driver), bytes);
				// Inside the call, which a shutdown waits for.
				Internals.stream(stream).device.closers.add(allocation.closer, Closers.Phase.MANAGED_MEMORY);
				return allocation;
			});
			return result;
		}
		catch (CudaDriverException ex) {
			if (ex.code() != Cuda.ERROR_OUT_OF_MEMORY) {
				throw ex;
			}
			throw new CudaOutOfMemoryException(Reason.OTHER_PROCESS, bytes, "The driver has no "
					+ MemorySize.format(bytes) + " of managed memory left. Close some, or free host memory.");
		}
		finally {
			account.settle(bytes, result != null);
		}
	}

	boolean isConcurrent() {
		return this.pool.device().concurrentManagedAccess();
	}

	/** Runs an action on a range, piece by piece, once the host may touch it. */
	void access(long offset, long bytes, Consumer<ByteBuffer> action) {
		whenIdle(() -> {
			HostWindows.forEach(this::windowAt, offset, bytes, action);
			return true;
		});
	}

	ByteBuffer window(long offset, int bytes) {
		return whenIdle(() -> (bytes > 0) ? windowAt(offset, bytes) : ByteBuffer.allocateDirect(0))
			.order(ByteOrder.LITTLE_ENDIAN);
	}

	void synchronize() {
		whenIdle(() -> true);
	}

	private ByteBuffer windowAt(long offset, int bytes) {
		return this.context.call((driver) -> driver.hostWindow(this.address + offset, bytes));
	}

	private <T> T whenIdle(Supplier<T> action) {
		return Internals.span(this.buffer).whileOpen((pendingWork) -> {
			if (this.buffer.sizeBytes() > 0) {
				for (Fence fence = pendingWork.get(); fence != null; fence = fence.next()) {
					// Asking an idle stream costs far less than waiting for an event on
					// it.
					if (!fence.timeline().poll(fence.stamp())) {
						fence.timeline().await(fence.stamp());
					}
				}
				// Without concurrent access, any running kernel makes the host fault.
				// A failed device polls as idle, and this throws its error.
				if (!isConcurrent() || this.context.hasFailed()) {
					this.context.run(DriverCalls::synchronizeContext);
				}
			}
			return action.get();
		});
	}

	void close() {
		end(Fate.FREED);
	}

	/** Closes without freeing. */
	void disown() {
		synchronize();
		if (!end(Fate.DISOWNED)) {
			throw new IllegalStateException("The managed memory is closed.");
		}
	}

	private boolean end(Fate chosen) {
		if (!this.fate.compareAndSet(Fate.OPEN, chosen)) {
			return false;
		}
		try {
			this.buffer.close();
			return true;
		}
		finally {
			if (!this.buffer.isClosed()) {
				this.fate.set(Fate.OPEN);
			}
		}
	}

	/** Frees and refunds the memory once, however often a failure has it called. */
	private void letGo() {
		if (!this.gone) {
			this.context.run((driver) -> {
				if (this.fate.get() != Fate.DISOWNED) {
					driver.free(this.address);
				}
				this.gone = true;
				Internals.engine(this.pool).lifecycle.closers.remove(this.closer);
				Internals.engine(this.pool).managed.refund(this.buffer.sizeBytes());
			});
		}
	}

	private final class Disposal implements Disposer {

		@Override
		public void dispose(@Nullable Fence pending) {
			// The driver's free waits too, but on a virtual thread's carrier.
			Fence.outlast(pending);
			letGo();
		}

		@Override
		public boolean isRepeatable() {
			return true;
		}

	}

	private enum Fate {

		OPEN, FREED, DISOWNED

	}

}
