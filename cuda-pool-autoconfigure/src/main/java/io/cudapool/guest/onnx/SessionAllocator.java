package io.cudapool.guest.onnx;

import java.util.Deque;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.Executor;

import ai.onnxruntime.OrtException;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.VirtualThreads;
import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.guest.NativeAllocator;
import io.cudapool.guest.OrtBridge;
import org.jspecify.annotations.Nullable;

/**
 * The allocator of one kind of ONNX Runtime's memory. The process has one environment,
 * which takes one allocator for each kind, so all the models of all pools share it.
 * <p>
 * ONNX Runtime does not name the session, so a request belongs to the {@link Attempt} of
 * its thread. One from a thread without any is <i>foreign</i>: nothing is known of its
 * stream, so it is ready when it is handed out, and its free waits for the whole device,
 * as with {@code cudaMalloc} and {@code cudaFree}.
 * <p>
 * A request that names the model's stream may get a block whose zeroing, or last owner's
 * work, is only queued there. Any other may be written on the legacy stream, which waits
 * for neither, so it gets a block with nothing queued on it.
 * <p>
 * Beside the simulator ONNX Runtime gets host memory, and the pool's block only stands
 * for it.
 */
final class SessionAllocator implements NativeAllocator {

	static final String FOREIGN = "onnx-runtime, outside any model";

	/** By memory and device. Its monitor guards who joins and leaves. */
	private static final Map<String, SessionAllocator> registered = new HashMap<>();

	private final String key;

	private final boolean onHost;

	/** Not static: work on one device is foreign to another's allocator. */
	@SuppressWarnings("ThreadLocalUsage")
	private final ThreadLocal<Attempt> current = new ThreadLocal<>();

	private final Map<Long, HeldBlock> blocks = new ConcurrentHashMap<>();

	/** A pool for each open model. The last serves foreign requests. */
	private final Deque<DevicePool> users = new ConcurrentLinkedDeque<>();

	/**
	 * Frees for virtual threads. One that is inside ONNX Runtime keeps its carrier, so it
	 * must wait for no lock that a virtual thread without a carrier may be due to take.
	 */
	private final Executor frees = new Background().movers();

	private OrtBridge.@Nullable Registration registration;

	SessionAllocator(String key, boolean onHost) {
		this.key = key;
		this.onHost = onHost;
	}

	/** The allocator for a model on a pool, which must {@link #leave} it in the end. */
	static SessionAllocator join(Backend backend, DevicePool pool) {
		String key = backend.memory() + backend.deviceOf(pool);
		synchronized (registered) {
			SessionAllocator allocator = registered.get(key);
			if (allocator == null) {
				allocator = new SessionAllocator(key, backend.simulated());
				OrtBridge bridge = backend.bridge();
				if (bridge != null) {
					allocator.registration = bridge.register(backend.memory(), backend.deviceOf(pool), allocator);
				}
				registered.put(key, allocator);
			}
			allocator.users.add(pool);
			return allocator;
		}
	}

	void leave(DevicePool pool) {
		synchronized (registered) {
			this.users.remove(pool);
			if (this.users.isEmpty()) {
				registered.remove(this.key);
				if (this.registration != null) {
					this.registration.close();
				}
			}
		}
	}

	/**
	 * Makes a call into ONNX Runtime, whose requests on this thread are the attempt's.
	 */
	<T> T serve(Attempt attempt, NativeCall<T> call) throws OrtException {
		this.current.set(attempt);
		try {
			return call.call();
		}
		finally {
			this.current.remove();
		}
	}

	@Override
	public long allocate(long bytes, long stream) {
		Attempt attempt = this.current.get();
		try {
			return handOut((attempt != null) ? attempt.take(bytes) : takeForeign(bytes), attempt, stream);
		}
		catch (RuntimeException | Error ex) {
			if (attempt != null) {
				attempt.failure = ex;
			}
			throw ex;
		}
	}

	private long handOut(Span span, @Nullable Attempt attempt, long stream) {
		long address = 0;
		try {
			address = this.onHost ? HostMemory.allocate(span.size()) : span.address();
			HeldBlock block = new HeldBlock(span, attempt);
			if (attempt == null) {
				span.label(FOREIGN);
				span.markLongLived();
			}
			if (!this.onHost && (attempt == null || stream != span.home().handle)) {
				readyForAnyStream(span);
			}
			this.blocks.put(address, block);
			return address;
		}
		catch (RuntimeException | Error ex) {
			if (this.onHost && address != 0) {
				HostMemory.free(address);
			}
			if (attempt != null) {
				attempt.returned(span);
			}
			span.close();
			throw ex;
		}
	}

	private static void readyForAnyStream(Span span) {
		span.noteUseOn(span.home().successor);
		try (StreamWork work = new StreamWork(span.home())) {
			work.stream.timeline.settle();
		}
	}

	private Span takeForeign(long bytes) {
		DevicePool pool = this.users.peekLast();
		if (pool == null) {
			throw new IllegalStateException("The pool's last model is closed, so it serves ONNX Runtime no more.");
		}
		GuestAccess device = Internals.guests(pool);
		return device.allocate(device.stream(0), bytes);
	}

	@Override
	public void free(long address) {
		HeldBlock block = this.blocks.remove(address);
		if (block == null) {
			return;
		}
		if (this.onHost) {
			HostMemory.free(address);
		}
		if (VirtualThreads.isCurrent()) {
			this.frees.execute(() -> giveBack(block));
		}
		else {
			giveBack(block);
		}
	}

	private static void giveBack(HeldBlock block) {
		Attempt attempt = block.attempt();
		if (attempt != null) {
			attempt.returned(block.span());
		}
		else {
			Lifecycle device = block.span().home().device;
			device.unlessBroken(() -> device.context.run(DriverCalls::synchronizeContext));
		}
		block.span().close();
	}

	/**
	 * Memory that ONNX Runtime holds, and what asked for it; null for a foreign request.
	 */
	private record HeldBlock(Span span, @Nullable Attempt attempt) {
	}

}
