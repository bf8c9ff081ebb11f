package io.cudapool;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;

import io.cudapool.driver.BufferMap;
import io.cudapool.driver.Grid;
import io.cudapool.engine.Device;
import io.cudapool.engine.memory.Graph;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.CompletionCallbacks;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.engine.stream.KernelSignature;
import io.cudapool.engine.stream.LoadedKernel;
import org.jspecify.annotations.Nullable;

/**
 * A queue of GPU work on one device. Safe for use from any thread.
 * <p>
 * A stream that the pool made, and the legacy default stream, keep the blocks that they
 * free in a cache of their own, and have them back with no driver call. A
 * {@linkplain DevicePool#borrowStream borrowed} stream costs an event for each close.
 */
public final class CudaStream implements AutoCloseable {

	final DeviceStream state;

	final Device device;

	final Releases releases;

	private final DevicePool pool;

	CudaStream(DevicePool pool, DeviceStream state) {
		this.pool = pool;
		this.state = state;
		this.device = pool.engine();
		this.releases = this.device.releases;
	}

	public DevicePool pool() {
		return this.pool;
	}

	/** The {@code CUstream}, for your own CUDA calls; 0 for the legacy default stream. */
	public long handle() {
		this.state.requireOpen();
		return this.state.handle;
	}

	public boolean isClosed() {
		return this.state.isClosed();
	}

	/**
	 * Queues a kernel, after the work that any stream has queued on its buffers. It
	 * counts as writing to each that is not a {@linkplain DeviceBuffer#asReadOnly
	 * read-only view}.
	 * @param arguments {@link DeviceMemory}, numbers, booleans, and for a structure a
	 * {@code byte[]} or the remaining bytes of a {@code ByteBuffer}; all are checked
	 * against the parameters in the PTX
	 */
	public void launch(CudaKernel kernel, Grid grid, Object... arguments) {
		KernelSignature signature = kernel.state.signature;
		long[] words = signature.newWords(arguments.length);
		try (StreamWork work = new StreamWork(this.state)) {
			for (int i = 0; i < arguments.length; i++) {
				if (signature.isPointer(i) && arguments[i] instanceof DeviceMemory memory) {
					signature.putAddress(words, i, work.declare(memory.asBuffer().span()));
				}
				else {
					signature.put(words, i, arguments[i]);
				}
			}
			LoadedKernel loaded = kernel.state.in(this.device.modules);
			loaded.prepare(grid, this.state);
			BufferMap buffers = loaded.checksBuffers() ? mapBuffers(arguments) : null;
			long handle = work.handle();
			work.launch((driver) -> loaded.launch(driver, grid, handle, words, buffers));
		}
	}

	private BufferMap mapBuffers(Object[] arguments) {
		List<Span> given = new ArrayList<>();
		for (Object argument : arguments) {
			if (argument instanceof DeviceMemory memory) {
				given.add(memory.asBuffer().span());
			}
		}
		return this.device.openBuffers.map(given, this.state.captureInProgress() != null);
	}

	/** Makes later work on this stream wait, on the GPU, for what another has queued. */
	public void waitFor(CudaStream other) {
		try (StreamWork work = new StreamWork(this.state)) {
			work.waitFor(other.state);
		}
	}

	/**
	 * Blocks until the work that is queued so far has ended. After a moment the thread
	 * sleeps, and a virtual one frees its carrier.
	 */
	public void synchronize() {
		try (StreamWork work = new StreamWork(this.state)) {
			work.synchronize();
		}
	}

	/**
	 * A future of the work that is queued so far. It fails if that work faults or the
	 * pool is closed, and is completed on one of the pool's few threads.
	 */
	public CompletableFuture<Void> whenDone() {
		CompletableFuture<@Nullable Void> done = new CompletableFuture<>();
		try (StreamWork work = new StreamWork(this.state)) {
			work.requireNoCapture("wait for the stream");
			this.device.completionCallbacks.after(this.state,
					(failure) -> CompletionCallbacks.<@Nullable Void>complete(done, failure, () -> null));
		}
		catch (RuntimeException ex) {
			done.completeExceptionally(ex);
		}
		return done;
	}

	/**
	 * Records the work that an action queues on this stream as a graph, instead of
	 * running it. The graph keeps every buffer that the action launches, copies or
	 * {@linkplain DeviceBuffer#useOn declares} from being reused until the graph is
	 * closed. Allocate before the capture: on this stream it is refused meanwhile, and so
	 * is work from other threads. Only a stream from {@link DevicePool#createStream} can
	 * capture.
	 */
	public CudaGraph capture(Runnable action) {
		return new CudaGraph(this, Graph.capture(this.state, action));
	}

	/**
	 * Destroys a stream that the pool made, or lets go of a borrowed one. Queued work
	 * still runs, and its buffers stay valid, with their copies on the default stream.
	 * Does nothing for the default stream and a scope's stream, which are the pool's.
	 */
	@Override
	public void close() {
		this.state.close();
	}

	DeviceStream state() {
		return this.state;
	}

	@Override
	public String toString() {
		return this.state.toString();
	}

}
