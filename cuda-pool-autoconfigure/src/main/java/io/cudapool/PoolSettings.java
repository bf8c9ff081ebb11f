package io.cudapool;

import java.time.Duration;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.Consumer;

import io.cudapool.engine.base.Checks;
import io.cudapool.error.InvalidSettingException;

/**
 * The settings of one device's pool. Immutable: each {@code with} method answers a copy.
 * They mirror the {@code cuda.pool} properties, and percentages are of the device's total
 * memory.
 */
public final class PoolSettings {

	private static final PoolSettings DEFAULTS = new PoolSettings(new Values());

	private final Values values;

	private PoolSettings(Values values) {
		this.values = values;
	}

	public static PoolSettings defaults() {
		return DEFAULTS;
	}

	/** Caps the reserved bytes. 90% by default. */
	public PoolSettings withLimit(MemorySize limit) {
		return with((copy) -> copy.limit = limit);
	}

	public PoolSettings withLimit(long bytes) {
		return withLimit(MemorySize.ofBytes(bytes));
	}

	/** Reserves memory when the device is added. With 0, the default, it stays idle. */
	public PoolSettings withInitialSize(MemorySize size) {
		return with((copy) -> copy.initialSize = size);
	}

	public PoolSettings withAllocator(AllocatorType allocator) {
		return with((copy) -> copy.allocator = allocator);
	}

	/** Gives free memory back while more than this is reserved. 100% by default. */
	public PoolSettings withReleaseThreshold(MemorySize threshold) {
		return with((copy) -> copy.releaseThreshold = threshold);
	}

	/**
	 * Leaves this much of the card to other libraries and processes. The pool does not
	 * grow into it, and gives its cache back when they take more. 0 by default.
	 */
	public PoolSettings withMinFree(MemorySize size) {
		return with((copy) -> copy.minFree = size);
	}

	/**
	 * Trims to the initial size after this long without a request. 0, the default, is
	 * off.
	 */
	public PoolSettings withIdleTrim(Duration time) {
		Checks.requireNotNegative("idle-trim", time);
		return with((copy) -> copy.idleTrim = time);
	}

	/**
	 * How long a request waits in all: for memory, spill groups and a model's lane. 30
	 * seconds by default; 0 fails at once.
	 */
	public PoolSettings withAcquireTimeout(Duration timeout) {
		Checks.requireNotNegative("acquire-timeout", timeout);
		return with((copy) -> copy.acquireTimeout = timeout);
	}

	/**
	 * How many requests may wait before more are refused at once, counted apart for each
	 * tenant, for those without one, and for each model. 16,384 by default.
	 */
	public PoolSettings withMaxWaiters(int count) {
		if (count < 0) {
			throw new InvalidSettingException("max-waiters", count, "It is negative.", "Write 0 or more.", null);
		}
		return with((copy) -> copy.maxWaiters = count);
	}

	/** Zeroes every buffer before it is handed out. */
	public PoolSettings withZeroOnReuse(boolean zero) {
		return with((copy) -> copy.zeroOnReuse = zero);
	}

	/** Lets other processes import the pool. Needs {@link AllocatorType#DRIVER}. */
	public PoolSettings withShareable(boolean shareable) {
		return with((copy) -> copy.shareable = shareable);
	}

	/** Lets another device reach the pool's memory. The pool's own device is skipped. */
	public PoolSettings withPeerAccess(int device, PeerAccess access) {
		return with((copy) -> copy.peerAccess.put(device, access));
	}

	/**
	 * Adds a tenant.
	 * @param guaranteed the bytes that nobody else may use
	 * @param limit the most that the tenant may use
	 */
	public PoolSettings withTenant(String name, MemorySize guaranteed, MemorySize limit) {
		Checks.requireTenantName(name);
		return with((copy) -> copy.tenants.put(name, new Budget(guaranteed, limit)));
	}

	/**
	 * Sets which buffers are watched: by default a sample, with a threshold of 5 minutes.
	 * @param threshold how long one may be held before it is suspected; 0 for ever
	 */
	public PoolSettings withLeakDetection(LeakDetection mode, Duration threshold) {
		Checks.requireNotNegative("leak-detection.threshold", threshold);
		return with((copy) -> {
			copy.leakDetection = mode;
			copy.leakThreshold = threshold;
		});
	}

	MemorySize limit() {
		return this.values.limit;
	}

	MemorySize initialSize() {
		return this.values.initialSize;
	}

	AllocatorType allocator() {
		return this.values.allocator;
	}

	MemorySize releaseThreshold() {
		return this.values.releaseThreshold;
	}

	MemorySize minFree() {
		return this.values.minFree;
	}

	Duration idleTrim() {
		return this.values.idleTrim;
	}

	Duration acquireTimeout() {
		return this.values.acquireTimeout;
	}

	int maxWaiters() {
		return this.values.maxWaiters;
	}

	boolean zeroOnReuse() {
		return this.values.zeroOnReuse;
	}

	boolean shareable() {
		return this.values.shareable;
	}

	Map<Integer, PeerAccess> peerAccess() {
		return Collections.unmodifiableMap(this.values.peerAccess);
	}

	Map<String, Budget> tenants() {
		return Collections.unmodifiableMap(this.values.tenants);
	}

	LeakDetection leakDetection() {
		return this.values.leakDetection;
	}

	Duration leakThreshold() {
		return this.values.leakThreshold;
	}

	private PoolSettings with(Consumer<Values> change) {
		Values copy = this.values.copy();
		change.accept(copy);
		return new PoolSettings(copy);
	}

	@Override
	public String toString() {
		return "PoolSettings[limit=" + limit() + ", initialSize=" + initialSize() + ", allocator=" + allocator()
				+ ", releaseThreshold=" + releaseThreshold() + ", acquireTimeout=" + acquireTimeout() + ", tenants="
				+ tenants().keySet() + "]";
	}

	record Budget(MemorySize guaranteed, MemorySize limit) {
	}

	private static final class Values {

		private MemorySize limit = MemorySize.of("90%");

		private MemorySize initialSize = MemorySize.ZERO;

		private AllocatorType allocator = AllocatorType.AUTO;

		private MemorySize releaseThreshold = MemorySize.of("100%");

		private MemorySize minFree = MemorySize.ZERO;

		private Duration idleTrim = Duration.ZERO;

		private Duration acquireTimeout = Duration.ofSeconds(30);

		private int maxWaiters = 16_384;

		private boolean zeroOnReuse;

		private boolean shareable;

		private final Map<Integer, PeerAccess> peerAccess = new LinkedHashMap<>();

		private final Map<String, Budget> tenants = new LinkedHashMap<>();

		private LeakDetection leakDetection = LeakDetection.SAMPLED;

		private Duration leakThreshold = Duration.ofMinutes(5);

		Values copy() {
			Values copy = new Values();
			copy.limit = this.limit;
			copy.initialSize = this.initialSize;
			copy.allocator = this.allocator;
			copy.releaseThreshold = this.releaseThreshold;
			copy.minFree = this.minFree;
			copy.idleTrim = this.idleTrim;
			copy.acquireTimeout = this.acquireTimeout;
			copy.maxWaiters = this.maxWaiters;
			copy.zeroOnReuse = this.zeroOnReuse;
			copy.shareable = this.shareable;
			copy.peerAccess.putAll(this.peerAccess);
			copy.tenants.putAll(this.tenants);
			copy.leakDetection = this.leakDetection;
			copy.leakThreshold = this.leakThreshold;
			return copy;
		}

	}

}
