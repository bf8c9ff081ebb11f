package io.cudapool.test;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;
import io.cudapool.Internals;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.KernelTwin;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.Device;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.CudaPoolException;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * A test's handle on the simulated GPUs, injectable under {@link AutoConfigureCudaPool}.
 * What a test method does through it ends with that method. Tests that share a context
 * must not run in parallel.
 */
public final class SimulatedGpu {

	private final CudaPools pools;

	private final SimulatedDriver driver;

	/** By exhausted device, the buffers that fill the gaps in its pool. */
	private final Map<Integer, List<Span>> fillers = new HashMap<>();

	/** Whether the running test has made a change that cannot be undone. */
	private boolean altered;

	private boolean checksLeaks = true;

	SimulatedGpu(CudaPools pools) {
		if (!(pools.driver() instanceof SimulatedDriver simulated)) {
			throw new IllegalStateException("@AutoConfigureCudaPool needs the simulated driver, but a CudaDriver or"
					+ " CudaPools bean of the application's uses another. Replace that bean in the test.");
		}
		this.pools = pools;
		this.driver = simulated;
	}

	/**
	 * Leaves a device no free memory, as if another process had taken it all. Requests
	 * then ask the reclaim hooks, wait and fail as they would in production; only what is
	 * closed afterwards can be had again.
	 */
	public synchronized void injectOutOfMemory(int device) {
		DevicePool pool = pool(device);
		this.driver.occupy(device, pool.device().totalBytes());
		List<Span> taken = this.fillers.computeIfAbsent(device, (id) -> new ArrayList<>());
		pool.emptyCache();
		Device engine = Internals.engine(pool);
		long size = Long.highestOneBit(pool.stats().cachedBytes());
		while (size >= Block.ALIGNMENT) {
			Span filler = takeIfRoom(engine, size);
			if (filler != null) {
				taken.add(filler);
			}
			else {
				size /= 2;
			}
		}
	}

	/** A block in no tenant's budget, which asks no hook and counts no failure. */
	private static @Nullable Span takeIfRoom(Device device, long size) {
		DeviceStream stream = device.streams.defaultStream;
		Block block = device.heap.take(stream.cache, size, size, null).block();
		return (block != null) ? device.releases.open(stream, block, size, 0) : null;
	}

	/** Undoes {@link #injectOutOfMemory} before the test's end does. */
	public synchronized void restoreMemory(int device) {
		this.driver.occupy(pool(device).id(), 0);
		List<Span> taken = this.fillers.remove(device);
		if (taken != null) {
			taken.forEach(Span::close);
		}
	}

	/**
	 * Ruins a device, as a faulting kernel would. It is failed when this returns, and the
	 * next test gets a new application context.
	 */
	public synchronized void injectStickyError(int device) {
		DevicePool pool = pool(device);
		this.altered = true;
		// An unused device has no context for a kernel to ruin, so this gives it one.
		responds(pool);
		this.driver.injectStickyError(device);
		responds(pool);
	}

	/**
	 * Runs Java code in place of the kernels of that name. A twin that is registered
	 * while the context starts stays for all its tests. After a test method that
	 * registers one, the next gets a new context.
	 */
	public synchronized void registerTwin(String kernelName, KernelTwin twin) {
		this.driver.registerTwin(kernelName, twin);
		this.altered = true;
	}

	/** Lets the running test leave memory open. */
	public synchronized void allowLeaks() {
		this.checksLeaks = false;
	}

	/** The driver, for stepping and holding streams, and for counting calls. */
	public SimulatedDriver driver() {
		return this.driver;
	}

	synchronized OpenMemory beginTest() {
		this.altered = false;
		this.checksLeaks = true;
		return new OpenMemory(this.pools);
	}

	synchronized boolean checksLeaks() {
		return this.checksLeaks;
	}

	/** Withdraws the faults, and answers whether the context is fit for another test. */
	synchronized boolean endTest() {
		this.driver.clearFaults();
		this.pools.pools().forEach((pool) -> restoreMemory(pool.id()));
		return !this.altered && this.pools.pools()
			.stream()
			.allMatch((pool) -> pool.state() == DeviceState.IDLE
					|| (pool.state() == DeviceState.READY && responds(pool)));
	}

	/** Makes a driver call, which is how a pool learns of a sticky error. */
	private static boolean responds(DevicePool pool) {
		try {
			Internals.engine(pool).lifecycle.context.run(DriverCalls::freeMemory);
			return true;
		}
		catch (CudaPoolException ex) {
			return false;
		}
	}

	private DevicePool pool(int device) {
		return this.pools.pool(device)
			.orElseThrow(() -> new IllegalArgumentException("Device " + device + " has no pool. Use one of "
					+ this.pools.pools().stream().map(DevicePool::id).toList() + "."));
	}

}
