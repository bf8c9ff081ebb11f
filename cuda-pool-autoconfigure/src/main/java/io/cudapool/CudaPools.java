package io.cudapool;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.LongSupplier;
import java.util.stream.Stream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.engine.Device;
import io.cudapool.engine.Engine;
import io.cudapool.engine.admission.Hooks;
import io.cudapool.engine.base.Checks;
import io.cudapool.engine.base.HostMemory;
import io.cudapool.engine.base.Log;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.error.Internal;
import io.cudapool.error.InvalidSettingException;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * The pools of all devices, and the usual way in. Safe for use from any thread.
 *
 * <pre>{@code
 * byte[] result = pools.call((scope) -> {
 *     DeviceBuffer in = scope.upload(pixels);
 *     DeviceBuffer out = scope.allocate(pixels.length);
 *     scope.launch(kernel, Grid.covering(pixels.length), in, out, pixels.length);
 *     return out.toByteArray();
 * });
 * }</pre>
 *
 * Spring Boot makes one from the {@code cuda.pool} properties. Without Spring, use
 * {@link #create()} or {@link #builder}.
 */
public final class CudaPools implements AutoCloseable {

	private final Engine engine;

	private final PinnedPool pinned;

	/** By id. Replaced whole, under the lock. */
	private volatile List<DevicePool> pools = List.of();

	private final CudaDriver driver;

	private final List<DeviceInfo> visible;

	private final Duration shutdownTimeout;

	private final ScopeSpec anyScope = new ScopeSpec(this, null, null, null, null, 0, null, List.of());

	private final Future<?> housekeeping;

	/** Orders adding devices and closing. */
	private final ReentrantLock lock = new ReentrantLock();

	private boolean closed;

	private CudaPools(Builder builder) {
		this.driver = builder.driver;
		this.visible = List.copyOf(builder.driver.calls().devices());
		this.shutdownTimeout = builder.shutdownTimeout;
		this.engine = new Engine(builder.driver.calls(), builder.clock, builder.pinnedLimit,
				builder.managedLimit::toBytes,
				builder.spillLimit.toBytes(builder.spillLimit.isPercentage() ? HostMemory.total() : 0),
				builder.spillIdle);
		this.pinned = new PinnedPool(this.engine.pinned);
		this.housekeeping = builder.housekeeping ? this.engine.startHousekeeping()
				: CompletableFuture.completedFuture(null);
	}

	/**
	 * Pools with default settings for every visible GPU.
	 * @throws CudaUnavailableException if CUDA cannot be used here
	 */
	public static CudaPools create() {
		return create(NvidiaDriver.load());
	}

	/** Pools with default settings for every device of a driver. */
	public static CudaPools create(CudaDriver driver) {
		CudaPools pools = builder(driver).build();
		pools.visible.forEach((device) -> pools.addDevice(device.id(), PoolSettings.defaults()));
		return pools;
	}

	/** Starts pools that have no device yet. */
	public static Builder builder(CudaDriver driver) {
		return new Builder(driver);
	}

	Engine engine() {
		return this.engine;
	}

	public CudaDriver driver() {
		return this.driver;
	}

	/** The devices that the driver shows, whether or not they have a pool. */
	public List<DeviceInfo> visibleDevices() {
		return this.visible;
	}

	/**
	 * Adds a pool on a device's primary context, which JCuda's runtime API and other
	 * libraries use too. The context is not made before the pool is first used.
	 * @throws InvalidSettingException if the settings do not suit the device
	 */
	public DevicePool addDevice(int id, PoolSettings settings) {
		return add(id, settings, 0);
	}

	/**
	 * Adds a pool on a {@code CUcontext} that the caller owns, and destroys only after
	 * closing these pools.
	 */
	public DevicePool addDevice(int id, PoolSettings settings, long context) {
		if (context == 0) {
			throw new IllegalArgumentException("The context is null. Leave it out to use the primary context.");
		}
		return add(id, settings, context);
	}

	private DevicePool add(int id, PoolSettings settings, long context) {
		if (id < 0 || id >= this.visible.size()) {
			throw new InvalidSettingException("device-ids", id, "There is no such device.",
					"Choose from " + this.visible.stream().map(DeviceInfo::id).toList() + ".", null);
		}
		this.lock.lock();
		try {
			if (this.closed) {
				throw new IllegalStateException("The pools are closed.");
			}
			if (pool(id).isPresent()) {
				throw new InvalidSettingException("device-ids", id, "The device has a pool already.",
						"Name each device once.", null);
			}
			DeviceSetup setup = new DeviceSetup(this.engine.calls, this.visible.get(id), settings);
			Device device = new Device(this.engine, setup.toConfig(), context);
			DevicePool pool = new DevicePool(device, setup, this.engine.platformThreads);
			settings.tenants().forEach((name, budget) -> pool.setTenant(name, budget.guaranteed(), budget.limit()));
			start(device, setup);
			this.engine.devices.add(device);
			this.engine.devices.sort(Comparator.comparingInt(Device::id));
			this.pools = Stream.concat(this.pools.stream(), Stream.of(pool))
				.sorted(Comparator.comparingInt(DevicePool::id))
				.toList();
			return pool;
		}
		finally {
			this.lock.unlock();
		}
	}

	private void start(Device device, DeviceSetup setup) {
		if (device.lifecycle.context.isStarted()
				&& device.lifecycle.context.call(DriverCalls::currentDevice) != device.id()) {
			throw new IllegalArgumentException("The context belongs to another device than " + device.id() + ".");
		}
		long initial = Math.min(Block.alignUp(setup.initialSize, Block.ALIGNMENT), device.heap.capacity());
		try {
			if (initial > 0 && !device.heap.reserve(initial, device.streams.defaultStream.timeline)) {
				throw setup.invalid("initial-size", setup.settings.initialSize(),
						"The device does not have that much free.", "Lower it, or stop what else uses the device.");
			}
		}
		catch (RuntimeException ex) {
			this.engine.shutDown(List.of(device), this.shutdownTimeout);
			throw ex;
		}
		boolean fellBack = setup.settings.allocator() == AllocatorType.AUTO && !setup.device.supportsVirtualMemory();
		Log.at(Level.INFO,
				"Device " + device.id() + " (" + setup.device.name() + ", " + this.driver.name() + " driver): "
						+ setup.allocator + " allocator" + (fellBack ? ", as it has no virtual-memory support" : "")
						+ ", limit " + MemorySize.format(setup.limit));
	}

	/** A device's pool; empty when it has none. */
	public Optional<DevicePool> pool(int id) {
		return Optional.ofNullable(find(id));
	}

	/** All the pools, by device id. */
	public List<DevicePool> pools() {
		return this.pools;
	}

	/**
	 * A device's pool, or an error that names the devices which have one.
	 * @hidden
	 */
	@Internal
	public DevicePool require(int id) {
		DevicePool pool = find(id);
		if (pool == null) {
			throw new IllegalArgumentException("Device " + id + " has no pool; those that do are "
					+ pools().stream().map(DevicePool::id).toList() + ". See cuda.pool.device-ids.");
		}
		return pool;
	}

	private @Nullable DevicePool find(int id) {
		for (DevicePool pool : this.pools) {
			if (pool.id() == id) {
				return pool;
			}
		}
		return null;
	}

	/** Allocates on a device's default stream; see {@link DeviceAllocator#allocate}. */
	public DeviceBuffer allocate(int device, long bytes) {
		return require(device).allocate(bytes);
	}

	/** Runs work in a scope on the least loaded device, and answers its result. */
	public <T extends @Nullable Object> T call(Function<CudaScope, T> work) {
		return this.anyScope.call(work);
	}

	/** Runs work in a scope on the least loaded device. */
	public void run(Consumer<CudaScope> work) {
		this.anyScope.run(work);
	}

	/**
	 * Runs work in a scope on the least loaded device without blocking; see
	 * {@link ScopeSpec#callAsync}.
	 */
	public <T extends @Nullable Object> CompletableFuture<T> callAsync(
			Function<CudaScope, ? extends CompletionStage<T>> work) {
		return this.anyScope.callAsync(work);
	}

	/** Starts a scope with a device, a tenant, a label, a timeout or a reservation. */
	public ScopeSpec scope() {
		return this.anyScope;
	}

	public PinnedPool pinned() {
		return this.pinned;
	}

	public void addReclaimHook(ReclaimHook hook) {
		this.engine.hooks.add(new Registered(this, hook));
	}

	public void removeReclaimHook(ReclaimHook hook) {
		this.engine.hooks.remove(new Registered(this, hook));
	}

	/** The figures of device memory. Gives no idle device a context. */
	public CombinedStats stats() {
		return Snapshots.combine(pools().stream().map(DevicePool::stats).toList());
	}

	/** The figures of managed memory, over all devices. */
	public MemoryStats managedStats() {
		return Snapshots.of(this.engine.managed.figures());
	}

	/** Resets the stats of every device, and of pinned and managed memory. */
	public void resetStats() {
		pools().forEach(DevicePool::resetStats);
		this.pinned.resetStats();
		this.engine.managed.resetStats();
	}

	/** Empties every device's cache, and answers the device bytes released. */
	public long emptyCache() {
		return pools().stream().mapToLong(DevicePool::emptyCache).sum();
	}

	/**
	 * Fails the waiting requests, waits a bounded time for queued GPU work, logs the
	 * buffers that are still open, and frees all memory. If the work does not end in
	 * time, the memory is left for the process's end to free. Buffers may still be closed
	 * afterwards.
	 */
	@Override
	public void close() {
		this.lock.lock();
		try {
			if (!this.closed) {
				this.closed = true;
				this.housekeeping.cancel(false);
				this.engine.shutDown(List.copyOf(this.engine.devices), this.shutdownTimeout);
			}
		}
		finally {
			this.lock.unlock();
		}
	}

	@Override
	public String toString() {
		return "CudaPools[driver=" + this.driver.name() + ", " + pools() + "]";
	}

	private record Registered(CudaPools pools, ReclaimHook hook) implements Hooks.Hook {

		@Override
		public boolean equals(@Nullable Object other) {
			return other instanceof Registered that && this.hook == that.hook;
		}

		@Override
		public int hashCode() {
			return System.identityHashCode(this.hook);
		}

		@Override
		public String name() {
			return this.hook.getClass().getName();
		}

		@Override
		public void reclaim(int device, long bytes) {
			this.hook.reclaim(this.pools.require(device), bytes);
		}

	}

	/** The settings that all devices share. */
	public static final class Builder {

		private final CudaDriver driver;

		private long pinnedLimit = 1L << 30;

		private MemorySize managedLimit = MemorySize.of("50%");

		private MemorySize spillLimit = MemorySize.of("25%");

		private Duration spillIdle = Duration.ZERO;

		private Duration shutdownTimeout = Duration.ofSeconds(10);

		private LongSupplier clock = System::nanoTime;

		private boolean housekeeping = true;

		private Builder(CudaDriver driver) {
			this.driver = driver;
		}

		/**
		 * Caps pinned host memory. 1 GiB by default; with 0 copies use pageable memory.
		 */
		public Builder pinnedLimit(MemorySize limit) {
			if (limit.isPercentage()) {
				throw new InvalidSettingException("pinned.limit", limit,
						"Pinned memory is the host's, and percentages are of a device.", "Write a size such as 1GiB.",
						null);
			}
			this.pinnedLimit = limit.toBytes(0);
			return this;
		}

		/** Caps managed memory. By default 50% of the pooled devices' memory together. */
		public Builder managedLimit(MemorySize limit) {
			this.managedLimit = limit;
			return this;
		}

		/**
		 * Caps the host memory for spilled groups. A percentage is of what the container
		 * may use; 25% by default.
		 */
		public Builder spillLimit(MemorySize limit) {
			this.spillLimit = limit;
			return this;
		}

		/** Spills a group that has been unused for this long. 0, the default, is off. */
		public Builder spillIdle(Duration time) {
			Checks.requireNotNegative("spill.idle", time);
			this.spillIdle = time;
			return this;
		}

		/** How long closing waits for queued GPU work. 10 seconds by default. */
		public Builder shutdownTimeout(Duration timeout) {
			Checks.requireNotNegative("shutdown-timeout", timeout);
			this.shutdownTimeout = timeout;
			return this;
		}

		/** Leaves the chores to the caller, on a clock of its own. */
		Builder manualClock(LongSupplier nanos) {
			this.clock = nanos;
			this.housekeeping = false;
			return this;
		}

		public CudaPools build() {
			return new CudaPools(this);
		}

	}

}
