package io.cudapool.autoconfigure;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

import io.cudapool.AllocatorType;
import io.cudapool.LeakDetection;
import io.cudapool.MemorySize;
import io.cudapool.PeerAccess;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.context.properties.ConfigurationProperties;

/**
 * The {@code cuda.pool} properties. Their names are stable; this class is not.
 *
 * @hidden
 */
@Internal
@ConfigurationProperties(CudaPoolProperties.PREFIX)
public class CudaPoolProperties {

	static final String PREFIX = "cuda.pool";

	/** Whether to create the pools. */
	private boolean enabled = true;

	/** Driver to run on. */
	private Driver driver = Driver.CUDA;

	/** Devices to pool, by ordinal or UUID. By default all that are visible. */
	private @Nullable List<String> deviceIds;

	/** Cap on the bytes reserved from a device. A percentage is of its total memory. */
	private MemorySize limit = MemorySize.of("90%");

	/**
	 * Memory reserved at start-up. With 0 the device has no context until it is first
	 * used.
	 */
	private MemorySize initialSize = MemorySize.ZERO;

	/** How the pool gets memory from the driver. */
	private AllocatorType allocator = AllocatorType.AUTO;

	/**
	 * Reserved bytes above which free memory goes back to the driver, about once a
	 * second.
	 */
	private MemorySize releaseThreshold = MemorySize.of("100%");

	/** Memory of the card to leave to other libraries and processes. */
	private MemorySize minFree = MemorySize.ZERO;

	/**
	 * Time without a request after which a pool is trimmed to its initial size. 0 is off.
	 */
	private Duration idleTrim = Duration.ofSeconds(0);

	/**
	 * How long a request waits in all: for memory, for spill groups and for a model's
	 * lane. With 0 it fails at once.
	 */
	private Duration acquireTimeout = Duration.ofSeconds(30);

	/**
	 * How many requests may wait on a device before more are refused at once, counted
	 * apart for each tenant, for those without one, and for each model.
	 */
	private int maxWaiters = 16384;

	/** Whether every buffer is zeroed before it is handed out. */
	private boolean zeroOnReuse;

	/** Whether other processes may import the pool. Needs the driver allocator. */
	private boolean shareable;

	/**
	 * What other devices, by ordinal, may do with a pool's memory. Not for the segmented
	 * allocator.
	 */
	private final Map<String, PeerAccess> peerAccess = new LinkedHashMap<>();

	/** How long shutdown waits for queued GPU work. */
	private Duration shutdownTimeout = Duration.ofSeconds(10);

	/**
	 * Settings of single devices, by ordinal or UUID, which override the general ones.
	 */
	private final Map<String, Device> devices = new LinkedHashMap<>();

	/** Named budgets, which apply on each device. */
	private final Map<String, Tenant> tenants = new LinkedHashMap<>();

	/** Pinned host memory. */
	private Pinned pinned = new Pinned();

	/** Managed memory. */
	private Managed managed = new Managed();

	private Spill spill = new Spill();

	/** Leak detection. */
	private Leaks leakDetection = new Leaks();

	/** Native libraries that take their device memory from the pools. */
	private Guests guests = new Guests();

	/** The simulated machine. */
	private Simulated simulated = new Simulated();

	public boolean isEnabled() {
		return this.enabled;
	}

	public void setEnabled(boolean enabled) {
		this.enabled = enabled;
	}

	public Driver getDriver() {
		return this.driver;
	}

	public void setDriver(Driver driver) {
		this.driver = driver;
	}

	public @Nullable List<String> getDeviceIds() {
		return this.deviceIds;
	}

	public void setDeviceIds(@Nullable List<String> deviceIds) {
		this.deviceIds = deviceIds;
	}

	public MemorySize getLimit() {
		return this.limit;
	}

	public void setLimit(MemorySize limit) {
		this.limit = limit;
	}

	public MemorySize getInitialSize() {
		return this.initialSize;
	}

	public void setInitialSize(MemorySize initialSize) {
		this.initialSize = initialSize;
	}

	public AllocatorType getAllocator() {
		return this.allocator;
	}

	public void setAllocator(AllocatorType allocator) {
		this.allocator = allocator;
	}

	public MemorySize getReleaseThreshold() {
		return this.releaseThreshold;
	}

	public void setReleaseThreshold(MemorySize releaseThreshold) {
		this.releaseThreshold = releaseThreshold;
	}

	public MemorySize getMinFree() {
		return this.minFree;
	}

	public void setMinFree(MemorySize minFree) {
		this.minFree = minFree;
	}

	public Duration getIdleTrim() {
		return this.idleTrim;
	}

	public void setIdleTrim(Duration idleTrim) {
		this.idleTrim = idleTrim;
	}

	public Duration getAcquireTimeout() {
		return this.acquireTimeout;
	}

	public void setAcquireTimeout(Duration acquireTimeout) {
		this.acquireTimeout = acquireTimeout;
	}

	public int getMaxWaiters() {
		return this.maxWaiters;
	}

	public void setMaxWaiters(int maxWaiters) {
		this.maxWaiters = maxWaiters;
	}

	public boolean isZeroOnReuse() {
		return this.zeroOnReuse;
	}

	public void setZeroOnReuse(boolean zeroOnReuse) {
		this.zeroOnReuse = zeroOnReuse;
	}

	public boolean isShareable() {
		return this.shareable;
	}

	public void setShareable(boolean shareable) {
		this.shareable = shareable;
	}

	public Map<String, PeerAccess> getPeerAccess() {
		return this.peerAccess;
	}

	public Duration getShutdownTimeout() {
		return this.shutdownTimeout;
	}

	public void setShutdownTimeout(Duration shutdownTimeout) {
		this.shutdownTimeout = shutdownTimeout;
	}

	public Map<String, Device> getDevices() {
		return this.devices;
	}

	public Map<String, Tenant> getTenants() {
		return this.tenants;
	}

	public Pinned getPinned() {
		return this.pinned;
	}

	public void setPinned(Pinned pinned) {
		this.pinned = pinned;
	}

	public Spill getSpill() {
		return this.spill;
	}

	public void setSpill(Spill spill) {
		this.spill = spill;
	}

	public Managed getManaged() {
		return this.managed;
	}

	public void setManaged(Managed managed) {
		this.managed = managed;
	}

	public Leaks getLeakDetection() {
		return this.leakDetection;
	}

	public void setLeakDetection(Leaks leakDetection) {
		this.leakDetection = leakDetection;
	}

	public Guests getGuests() {
		return this.guests;
	}

	public void setGuests(Guests guests) {
		this.guests = guests;
	}

	public Simulated getSimulated() {
		return this.simulated;
	}

	public void setSimulated(Simulated simulated) {
		this.simulated = simulated;
	}

	/** Which driver to run on. */
	public enum Driver {

		/** The machine's NVIDIA driver. Start-up stops if no GPU is usable. */
		CUDA,

		/** A model of the driver, for running without a GPU. */
		SIMULATED,

		/** The NVIDIA driver if a GPU is usable, else the model, with a warning. */
		AUTO

	}

	/** One device's overrides. What is not set follows the general setting. */
	public static class Device {

		/**
		 * Cap on the bytes reserved from a device. A percentage is of its total memory.
		 */
		private @Nullable MemorySize limit;

		/**
		 * Memory reserved at start-up. With 0 the device has no context until it is first
		 * used.
		 */
		private @Nullable MemorySize initialSize;

		/** How the pool gets memory from the driver. */
		private @Nullable AllocatorType allocator;

		/**
		 * Reserved bytes above which free memory goes back to the driver, about once a
		 * second.
		 */
		private @Nullable MemorySize releaseThreshold;

		/** Memory of the card to leave to other libraries and processes. */
		private @Nullable MemorySize minFree;

		/**
		 * Time without a request after which a pool is trimmed to its initial size. 0 is
		 * off.
		 */
		private @Nullable Duration idleTrim;

		/**
		 * How long a request waits in all: for memory, for spill groups and for a model's
		 * lane. With 0 it fails at once.
		 */
		private @Nullable Duration acquireTimeout;

		/**
		 * How many requests may wait on a device before more are refused at once, counted
		 * apart for each tenant, for those without one, and for each model.
		 */
		private @Nullable Integer maxWaiters;

		/** Whether every buffer is zeroed before it is handed out. */
		private @Nullable Boolean zeroOnReuse;

		/** Whether other processes may import the pool. Needs the driver allocator. */
		private @Nullable Boolean shareable;

		/**
		 * What other devices, by ordinal, may do with a pool's memory. Not for the
		 * segmented allocator.
		 */
		private final Map<String, PeerAccess> peerAccess = new LinkedHashMap<>();

		public @Nullable MemorySize getLimit() {
			return this.limit;
		}

		public void setLimit(@Nullable MemorySize limit) {
			this.limit = limit;
		}

		public @Nullable MemorySize getInitialSize() {
			return this.initialSize;
		}

		public void setInitialSize(@Nullable MemorySize initialSize) {
			this.initialSize = initialSize;
		}

		public @Nullable AllocatorType getAllocator() {
			return this.allocator;
		}

		public void setAllocator(@Nullable AllocatorType allocator) {
			this.allocator = allocator;
		}

		public @Nullable MemorySize getReleaseThreshold() {
			return this.releaseThreshold;
		}

		public void setReleaseThreshold(@Nullable MemorySize releaseThreshold) {
			this.releaseThreshold = releaseThreshold;
		}

		public @Nullable MemorySize getMinFree() {
			return this.minFree;
		}

		public void setMinFree(@Nullable MemorySize minFree) {
			this.minFree = minFree;
		}

		public @Nullable Duration getIdleTrim() {
			return this.idleTrim;
		}

		public void setIdleTrim(@Nullable Duration idleTrim) {
			this.idleTrim = idleTrim;
		}

		public @Nullable Duration getAcquireTimeout() {
			return this.acquireTimeout;
		}

		public void setAcquireTimeout(@Nullable Duration acquireTimeout) {
			this.acquireTimeout = acquireTimeout;
		}

		public @Nullable Integer getMaxWaiters() {
			return this.maxWaiters;
		}

		public void setMaxWaiters(@Nullable Integer maxWaiters) {
			this.maxWaiters = maxWaiters;
		}

		public @Nullable Boolean getZeroOnReuse() {
			return this.zeroOnReuse;
		}

		public void setZeroOnReuse(@Nullable Boolean zeroOnReuse) {
			this.zeroOnReuse = zeroOnReuse;
		}

		public @Nullable Boolean getShareable() {
			return this.shareable;
		}

		public void setShareable(@Nullable Boolean shareable) {
			this.shareable = shareable;
		}

		public Map<String, PeerAccess> getPeerAccess() {
			return this.peerAccess;
		}

	}

	/** One tenant's budget on each device. */
	public static class Tenant {

		/** Memory that nobody else may use. */
		private MemorySize guaranteed = MemorySize.ZERO;

		/** Most memory that the tenant may use. */
		private MemorySize limit = MemorySize.of("100%");

		public MemorySize getGuaranteed() {
			return this.guaranteed;
		}

		public void setGuaranteed(MemorySize guaranteed) {
			this.guaranteed = guaranteed;
		}

		public MemorySize getLimit() {
			return this.limit;
		}

		public void setLimit(MemorySize limit) {
			this.limit = limit;
		}

	}

	/** Pinned host memory. */
	public static class Pinned {

		/** Cap on pinned host memory, as a size. With 0 copies use pageable memory. */
		private MemorySize limit = MemorySize.of("1GiB");

		public MemorySize getLimit() {
			return this.limit;
		}

		public void setLimit(MemorySize limit) {
			this.limit = limit;
		}

	}

	/** Managed memory. */
	public static class Managed {

		/**
		 * Cap on managed memory. A percentage is of the pooled devices' memory together.
		 */
		private MemorySize limit = MemorySize.of("50%");

		public MemorySize getLimit() {
			return this.limit;
		}

		public void setLimit(MemorySize limit) {
			this.limit = limit;
		}

	}

	/** Leak detection. */
	public static class Leaks {

		/** Which buffers are watched for leaks. */
		private LeakDetection mode = LeakDetection.SAMPLED;

		/** How long a buffer may be held before it is suspected. 0 is for ever. */
		private Duration threshold = Duration.ofMinutes(5);

		public LeakDetection getMode() {
			return this.mode;
		}

		public void setMode(LeakDetection mode) {
			this.mode = mode;
		}

		public Duration getThreshold() {
			return this.threshold;
		}

		public void setThreshold(Duration threshold) {
			this.threshold = threshold;
		}

	}

	/** Native libraries that take their device memory from the pools. */
	public static class Guests {

		/** The library that DJL and JavaCPP's PyTorch run on. */
		private Libtorch libtorch = new Libtorch();

		/** ONNX Runtime. */
		private OnnxRuntime onnxRuntime = new OnnxRuntime();

		public OnnxRuntime getOnnxRuntime() {
			return this.onnxRuntime;
		}

		public void setOnnxRuntime(OnnxRuntime onnxRuntime) {
			this.onnxRuntime = onnxRuntime;
		}

		public Libtorch getLibtorch() {
			return this.libtorch;
		}

		public void setLibtorch(Libtorch libtorch) {
			this.libtorch = libtorch;
		}

	}

	/** ONNX Runtime. */
	public static class OnnxRuntime {

		/**
		 * Whether ONNX Runtime's models may run on the pools. By default they may if
		 * sessions are adopted or a model is named.
		 */
		private @Nullable Boolean enabled;

		/** Which sessions that other code creates become models of the pools. */
		private Adopt adopt = Adopt.NONE;

		/**
		 * Most runs of one model at once. By default the number of cores, from 2 to 8.
		 */
		private @Nullable Integer concurrency;

		/**
		 * Whether runs of a recurring shape are replayed from CUDA graphs. During a
		 * capture, another library's cudaDeviceSynchronize fails.
		 */
		private boolean replay;

		/**
		 * Options by the name of a model, whether it is declared here, loaded or adopted.
		 */
		private final Map<String, Model> models = new LinkedHashMap<>();

		public @Nullable Boolean getEnabled() {
			return this.enabled;
		}

		public void setEnabled(@Nullable Boolean enabled) {
			this.enabled = enabled;
		}

		public Adopt getAdopt() {
			return this.adopt;
		}

		public void setAdopt(Adopt adopt) {
			this.adopt = adopt;
		}

		public @Nullable Integer getConcurrency() {
			return this.concurrency;
		}

		public void setConcurrency(@Nullable Integer concurrency) {
			this.concurrency = concurrency;
		}

		public boolean isReplay() {
			return this.replay;
		}

		public void setReplay(boolean replay) {
			this.replay = replay;
		}

		public Map<String, Model> getModels() {
			return this.models;
		}

	}

	/** Which of ONNX Runtime's sessions become models of the pools. */
	public enum Adopt {

		/** No session that other code creates is touched. */
		NONE,

		/** Sessions that ask for CUDA on a pooled device. */
		CUDA,

		/** Those, and sessions for the CPU, which move to the GPU. */
		ALL

	}

	/** One model's options. */
	public static class Model {

		/** Resource to load the model from at start-up, such as classpath:ranker.onnx. */
		private @Nullable String location;

		/**
		 * Device to run on, by ordinal or UUID, or all for a copy on each. By default the
		 * least loaded one.
		 */
		private @Nullable String device;

		/** Tenant that is charged for the weights and the runs. */
		private @Nullable String tenant;

		/**
		 * How long the load and each run may wait. By default the pool's acquire-timeout.
		 */
		private @Nullable Duration timeout;

		/** Most runs at once. By default the general setting. */
		private @Nullable Integer concurrency;

		/** Whether the weights may leave the card while the model is idle. */
		private boolean spillable;

		/**
		 * Whether its runs are replayed from CUDA graphs. By default the general setting.
		 */
		private @Nullable Boolean replay;

		public @Nullable String getLocation() {
			return this.location;
		}

		public void setLocation(@Nullable String location) {
			this.location = location;
		}

		public @Nullable String getDevice() {
			return this.device;
		}

		public void setDevice(@Nullable String device) {
			this.device = device;
		}

		public @Nullable String getTenant() {
			return this.tenant;
		}

		public void setTenant(@Nullable String tenant) {
			this.tenant = tenant;
		}

		public @Nullable Duration getTimeout() {
			return this.timeout;
		}

		public void setTimeout(@Nullable Duration timeout) {
			this.timeout = timeout;
		}

		public @Nullable Integer getConcurrency() {
			return this.concurrency;
		}

		public void setConcurrency(@Nullable Integer concurrency) {
			this.concurrency = concurrency;
		}

		public boolean isSpillable() {
			return this.spillable;
		}

		public void setSpillable(boolean spillable) {
			this.spillable = spillable;
		}

		public @Nullable Boolean getReplay() {
			return this.replay;
		}

		public void setReplay(@Nullable Boolean replay) {
			this.replay = replay;
		}

	}

	/** The library that DJL and JavaCPP's PyTorch run on. */
	public static class Libtorch {

		/** Whether to install the pools as libtorch's CUDA allocator. */
		private boolean enabled;

		public boolean isEnabled() {
			return this.enabled;
		}

		public void setEnabled(boolean enabled) {
			this.enabled = enabled;
		}

	}

	/** The simulated machine. */
	public static class Simulated {

		/** Number of simulated devices. */
		private int count = 1;

		/** Memory of each simulated device, as a size. */
		private MemorySize memory = MemorySize.of("16GiB");

		public int getCount() {
			return this.count;
		}

		public void setCount(int count) {
			this.count = count;
		}

		public MemorySize getMemory() {
			return this.memory;
		}

		public void setMemory(MemorySize memory) {
			this.memory = memory;
		}

	}

	/** Where idle spill groups go. */
	public static class Spill {

		/**
		 * Most host memory for spilled groups. A percentage is of what the container may
		 * use.
		 */
		private MemorySize limit = MemorySize.of("25%");

		/** Time without a use after which a group is spilled. 0 is off. */
		private Duration idle = Duration.ZERO;

		public MemorySize getLimit() {
			return this.limit;
		}

		public void setLimit(MemorySize limit) {
			this.limit = limit;
		}

		public Duration getIdle() {
			return this.idle;
		}

		public void setIdle(Duration idle) {
			this.idle = idle;
		}

	}

}
