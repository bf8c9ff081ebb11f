package io.cudapool.guest.onnx;

import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;

import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.cudapool.DevicePool;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.VirtualThreads;
import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Span;
import io.cudapool.guest.NativeAllocator;
import io.cudapool.guest.OrtBridge;
import io.cudapool.guest.replay.Region;
import io.cudapool.guest.replay.Replays;
import org.jspecify.annotations.Nullable;

/**
 * The allocator of one kind of ONNX Runtime's memory. The process has one environment,
 * which takes one allocator for each kind, so all the models of all pools share it. ONNX
 * Runtime does not name the session, so a request belongs to the {@link Attempt} of its
 * thread. It is registered while it has a model, and takes frees for good.
 * <p>
 * Beside the simulator ONNX Runtime gets host memory, and the pool's block only stands
 * for it.
 */
final class SessionAllocator implements NativeAllocator, Replays.Allocator {

	/** By device, or -1 for the host. Its monitor guards who joins and leaves. */
	private static final Map<Integer, SessionAllocator> all = new HashMap<>();

	/**
	 * Set while a session is destroyed whose blocks have gone back already, and may be
	 * another's by now.
	 */
	private static final ThreadLocal<Boolean> disowned = ThreadLocal.withInitial(() -> false);

	/** By which the bridge knows it. */
	final int number;

	private final boolean onHost;

	/** Not static: work on one device is foreign to another's allocator. */
	@SuppressWarnings("ThreadLocalUsage")
	private final ThreadLocal<@Nullable Attempt> current = new ThreadLocal<>();

	/** Set in place of that while a run is captured. */
	@SuppressWarnings("ThreadLocalUsage")
	private final ThreadLocal<@Nullable Region> region = new ThreadLocal<>();

	private final Map<Long, HeldBlock> blocks = new ConcurrentHashMap<>();

	private long registration;

	private int models;

	private SessionAllocator(boolean onHost) {
		this.onHost = onHost;
		this.number = OrtBridge.enlist(this);
	}

	/** The allocator for a model on a pool, which must {@link #leave} it in the end. */
	static SessionAllocator join(Backend backend, DevicePool pool) {
		boolean onHost = backend.simulated();
		synchronized (all) {
			SessionAllocator allocator = all.computeIfAbsent(onHost ? -1 : pool.id(),
					(key) -> new SessionAllocator(onHost));
			if (allocator.models == 0) {
				allocator.registration = OrtBridge.registerAllocator(!onHost, backend.deviceOf(pool), allocator.number);
			}
			allocator.models++;
			return allocator;
		}
	}

	/**
	 * Takes back all the memory of a model that will not run again, except for its
	 * results.
	 */
	void leave(ModelContext model) {

		this.blocks.forEach((address, block) -> {
			if (block.taker.model() == model && (!this.onHost || block.taker.isLoad())) {
				if (!this.onHost) {
					this.blocks.remove(address);
				}
				Log.quietly("Giving back a model's memory", block.span::close);
			}
		});
		synchronized (all) {
			if (--this.models == 0) {
				OrtBridge.unregisterAllocator(this.registration);
			}
		}
	}

	/** Destroys the session of a model that has left. */
	static void destroy(OrtSession session) throws OrtException {
		disowned.set(true);
		try {
			session.close();
		}
		finally {
			disowned.remove();
		}
	}

	/**
	 * Makes a call into ONNX Runtime, whose requests on this thread are the attempt's.
	 */
	<T> T serve(Attempt attempt, NativeCall<T> call) throws OrtException {
		this.current.set(attempt);
		boolean idle = false;
		try {
			T result = call.call();
			idle = !attempt.isLoad();
			return result;
		}
		finally {
			this.current.set(null);
			OrtBridge.setOwnCalls(true);
			if (!idle && !this.onHost) {
				Log.quietly("Waiting for a model's work", attempt::settle);
			}
			if (attempt.lane.liveBytes() > 0) {
				this.blocks.forEach((address, block) -> outlive(address, block, attempt));
			}
			attempt.peak = Math.max(attempt.peak, attempt.lane.takePeak());
			attempt.lane.afterRun();
		}
	}

	@Override
	public void within(Region memory, Runnable call) {
		this.region.set(memory);
		try {
			call.run();
		}
		finally {
			this.region.remove();
		}
	}

	@Override
	public boolean hasAnyIn(long start, long bytes) {
		return this.blocks.keySet().stream().anyMatch((address) -> address >= start && address - start < bytes);
	}

	/** The attempt that the calling thread is making. */
	Attempt attempt() {
		return Objects.requireNonNull(this.current.get());
	}

	/**
	 * What ONNX Runtime still holds is its own to free: the weights, an operator's cache,
	 * or on the CPU the results.
	 */
	private void outlive(long address, HeldBlock block, Attempt attempt) {
		if (block.taker.lane() != attempt.lane || !attempt.lane.forget(address)) {
			return;
		}
		Span span = block.atHome();
		if (this.blocks.replace(address, block, new HeldBlock(span, attempt.taker, Life.LASTING))) {
			attempt.taker.credit().keep(attempt.taker.keptBytes(span));
			try {
				span.label(attempt.model.name);
				if (attempt.isLoad() || !this.onHost) {
					span.markLongLived();
				}
			}
			catch (IllegalStateException ex) {
				// Another thread has freed it, or the pool is closed.
			}
		}
	}

	@Override
	public long allocate(long bytes, long stream) {
		Attempt attempt = this.current.get();
		if (attempt == null) {
			Region memory = this.region.get();
			if (memory != null) {
				return memory.allocate(bytes, stream);
			}
			throw new IllegalStateException("ONNX Runtime asked the pool for memory outside any model's load or run.");
		}
		try {
			return handOut(attempt.take(bytes, stream), attempt, this.onHost || stream != 0);
		}
		catch (RuntimeException | Error ex) {
			attempt.failure = ex;
			throw ex;
		}
	}

	private long handOut(Span span, Attempt attempt, boolean ordered) {
		long address = 0;
		try {

			address = this.onHost ? HostMemory.allocate(span.size()) : span.address();
			boolean keepable = ordered && !attempt.isLoad() && attempt.lane.mayKeep(span);
			this.blocks.put(address, new HeldBlock(span, attempt.taker, keepable ? Life.KEEPABLE : Life.PASSING));
			attempt.lane.note(address, span.size(), keepable);
			return address;
		}
		catch (RuntimeException | Error ex) {
			if (address != 0) {
				attempt.lane.forget(address);
				forget(address);
			}
			span.close();
			throw ex;
		}
	}

	private @Nullable HeldBlock forget(long address) {
		HeldBlock block = this.blocks.remove(address);
		if (block != null && this.onHost) {
			HostMemory.free(address);
		}
		return block;
	}

	/** The span of a block that a front cache has released. */
	@Nullable Span takeBack(long address) {
		HeldBlock block = forget(address);
		return (block != null) ? block.span : null;
	}

	@Override
	public void free(long address, boolean frontIsFull) {
		Region memory = this.region.get();
		if (memory != null && memory.free(address)) {
			return;
		}
		HeldBlock block = (this.onHost || !disowned.get()) ? this.blocks.get(address) : null;
		if (block == null) {
			return;
		}
		// Before the address can be another block's.
		block.taker.lane().forget(address);
		block = Objects.requireNonNullElse(forget(address), block);
		if (VirtualThreads.isCurrent()) {
			// It closes a result on the simulator, under a native frame, where it may
			// take no lock of the pool.
			HeldBlock result = block;
			result.taker.model().device.inBackground(() -> giveBack(result));
			return;
		}
		giveBack(block);
		if (frontIsFull) {
			block.taker.lane().empty();
		}
	}

	private void giveBack(HeldBlock block) {
		Span span = block.atHome();
		if (block.life == Life.LASTING) {
			block.taker.credit().keep(-block.taker.keptBytes(span));
			ReplayedModel replayed = block.taker.model().replayed;
			if (replayed != null && !this.onHost) {
				// An operator's cache, which graphs may read.
				replayed.replays.forget();
			}
		}
		Attempt attempt = this.current.get();
		if (!this.onHost && !span.isClosed() && (attempt == null || !attempt.cover(span))) {
			// Nothing is known of the stream that used it last.
			Lifecycle device = span.home().device;
			device.unlessBroken(() -> device.context.run(DriverCalls::synchronizeContext));
		}
		span.close();
	}

	private enum Life {

		/** Its lane's cache may keep it for later runs. */
		KEEPABLE,

		PASSING,

		/** It has outlived its attempt. */
		LASTING

	}

	/** Memory that ONNX Runtime or a front cache holds. */
	private record HeldBlock(Span span, Attempt.Taker taker, Life life) {

		Span atHome() {
			return (this.life == Life.KEEPABLE) ? this.span.movedTo(this.taker.lane().stream()) : this.span;
		}

	}

}
