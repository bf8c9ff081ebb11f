package io.cudapool;

import java.time.Duration;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Function;

import io.cudapool.engine.AsyncScope;
import io.cudapool.engine.Device;
import io.cudapool.engine.Scope;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.base.Checks;
import io.cudapool.engine.base.Observed;
import io.cudapool.engine.base.Observer;
import io.cudapool.engine.spill.Group;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * How to open a scope. Immutable, so one can be kept in a field and used for every
 * request.
 */
public final class ScopeSpec {

	/** How much one open scope weighs, against 1 for a full pool. */
	private static final double SCOPE_LOAD = 1.0 / 32;

	private final CudaPools pools;

	private final @Nullable DevicePool pool;

	private final @Nullable String tenant;

	private final @Nullable String label;

	private final @Nullable Duration timeout;

	private final long reserved;

	private final @Nullable Executor executor;

	private final List<Group> groups;

	ScopeSpec(CudaPools pools, @Nullable DevicePool pool, @Nullable String tenant, @Nullable String label,
			@Nullable Duration timeout, long reserved, @Nullable Executor executor, List<Group> groups) {
		this.groups = groups;
		this.executor = executor;
		this.pools = pools;
		this.pool = pool;
		this.tenant = tenant;
		this.label = label;
		this.timeout = timeout;
		this.reserved = reserved;
	}

	/** Uses this device, and not the least loaded one. */
	public ScopeSpec device(int id) {
		if (!this.groups.isEmpty() && this.pools.require(id) != this.pool) {
			throw new IllegalArgumentException("The scope's spill groups are not on device " + id
					+ ". Leave the device out: a scope runs where its groups are.");
		}
		return new ScopeSpec(this.pools, this.pools.require(id), this.tenant, this.label, this.timeout, this.reserved,
				this.executor, this.groups);
	}

	/** Charges the buffers to a tenant. An unknown name fails when a scope is opened. */
	public ScopeSpec tenant(String name) {
		return new ScopeSpec(this.pools, this.pool, name, this.label, this.timeout, this.reserved, this.executor,
				this.groups);
	}

	/** Gives the buffers a {@linkplain DeviceBuffer#label label}. */
	public ScopeSpec label(String label) {
		return new ScopeSpec(this.pools, this.pool, this.tenant, label, this.timeout, this.reserved, this.executor,
				this.groups);
	}

	/**
	 * Waits this long for each allocation, and not the pool's {@code acquire-timeout}.
	 */
	public ScopeSpec timeout(Duration timeout) {
		Checks.requireNotNegative("acquire-timeout", timeout);
		return new ScopeSpec(this.pools, this.pool, this.tenant, this.label, timeout, this.reserved, this.executor,
				this.groups);
	}

	/**
	 * Takes the scope's whole need when it opens, so that it never waits while it holds
	 * memory. Name each buffer's size, since each is rounded up to 256 bytes. What the
	 * scope allocates beyond the reservation comes from the pool as usual.
	 */
	public ScopeSpec reserve(long... bufferBytes) {
		long total = 0;
		for (long bytes : bufferBytes) {
			Checks.requireNotNegative(bytes);
			long size = Block.alignUp(bytes, Block.ALIGNMENT);
			total = (size < 0 || total + size < 0) ? Long.MAX_VALUE : total + size;
		}
		return new ScopeSpec(this.pools, this.pool, this.tenant, this.label, this.timeout, total, this.executor,
				this.groups);
	}

	/**
	 * Keeps spill groups on the card for as long as the scope is open, in addition to any
	 * named before. Those that have left are brought back as it opens, as part of its
	 * need. The scope runs on their device.
	 */
	public ScopeSpec using(SpillGroup... groups) {
		Set<Group> all = new LinkedHashSet<>(this.groups);
		DevicePool on = this.pool;
		for (SpillGroup group : groups) {
			if ((on != null && on != group.pool()) || !this.pools.pools().contains(group.pool())) {
				throw new IllegalArgumentException(group
						+ " is not on the scope's device. Use groups of one device together, and leave the device out.");
			}
			on = group.pool();
			all.add(group.engine());
		}
		return new ScopeSpec(this.pools, on, this.tenant, this.label, this.timeout, this.reserved, this.executor,
				List.copyOf(all));
	}

	/**
	 * Runs the work of {@link #callAsync}, and completes its future, on this executor and
	 * not on the pool's few threads.
	 */
	public ScopeSpec executor(Executor executor) {
		return new ScopeSpec(this.pools, this.pool, this.tenant, this.label, this.timeout, this.reserved,
				Objects.requireNonNull(executor, "executor"), this.groups);
	}

	/**
	 * Opens a scope, which the caller closes.
	 * @throws DeviceUnavailableException if no device takes work
	 */
	public CudaScope open() {
		DevicePool chosen = choose();
		Account account = accountOn(chosen.engine());
		Observed observed = chosen.engine().observe(Observer.Type.BLOCKING, account, this.label);
		try {
			return open(chosen, account, Scope.Style.OPEN, observed);
		}
		catch (RuntimeException | Error ex) {
			if (observed != null) {
				observed.end(ex);
			}
			throw ex;
		}
	}

	private DevicePool choose() {
		return (this.pool != null) ? this.pool : leastLoaded();
	}

	private CudaScope openEmpty(DevicePool chosen, Account account, Scope.Style style, @Nullable Observed observed) {
		Scope scope = chosen.engine().scopes.open(account, this.label,
				(this.timeout != null) ? this.timeout : chosen.acquireTimeout(), style);
		scope.observed = observed;
		return new CudaScope(chosen, scope);
	}

	private CudaScope open(DevicePool chosen, Account account, Scope.Style style, @Nullable Observed observed) {
		CudaScope scope = openEmpty(chosen, account, style, observed);
		try {
			scope.prepare(this.groups, this.reserved);
		}
		catch (RuntimeException | Error ex) {
			scope.scope.noteFailure(ex);
			if (observed != null && style == Scope.Style.OPEN) {
				// Before closing ends it as a success.
				observed.end(ex);
			}
			try (scope) {
				throw ex;
			}
		}
		return scope;
	}

	/** Runs work in a scope, and returns its result. */
	public <T extends @Nullable Object> T call(Function<CudaScope, T> work) {
		DevicePool chosen = choose();
		Account account = accountOn(chosen.engine());
		Observed observed = chosen.engine().observe(Observer.Type.BLOCKING, account, this.label);
		return (observed != null) ? observed.around(() -> call(chosen, account, observed, work))
				: call(chosen, account, null, work);
	}

	private <T extends @Nullable Object> T call(DevicePool chosen, Account account, @Nullable Observed observed,
			Function<CudaScope, T> work) {
		try (CudaScope scope = open(chosen, account, Scope.Style.CONFINED, observed)) {
			try {
				return work.apply(scope);
			}
			catch (RuntimeException ex) {
				scope.scope.noteFailure(ex);
				throw ex;
			}
		}
	}

	public void run(Consumer<CudaScope> work) {
		call((scope) -> {
			work.accept(scope);
			return true;
		});
	}

	/**
	 * Runs work in a scope without blocking. No thread is held while the scope waits for
	 * its {@linkplain #reserve reservation} or for the GPU. Beyond the reservation, an
	 * allocation fails at once where it would wait.
	 * <p>
	 * The scope ends when the stage that {@code work} returns has completed, or when the
	 * future is cancelled. Its memory goes back once its queued work has ended, and only
	 * then does the future get the stage's result.
	 */
	public <T extends @Nullable Object> CompletableFuture<T> callAsync(
			Function<CudaScope, ? extends CompletionStage<T>> work) {
		Objects.requireNonNull(work, "work");
		Observed observed = null;
		try {
			DevicePool chosen = choose();
			Account account = accountOn(chosen.engine());
			observed = chosen.engine().observe(Observer.Type.ASYNC, account, this.label);
			Runnable started = chosen.engine().waiting.admitAsync(account, 0);
			return AsyncScope.start(this.pools.engine().background, this.executor,
					new AsyncSteps<>(this, chosen, account, work, observed, started));
		}
		catch (RuntimeException ex) {
			if (observed != null) {
				observed.end(ex);
			}
			return CompletableFuture.failedFuture(ex);
		}
	}

	private Account accountOn(Device device) {
		return (this.tenant != null) ? device.tenants.named(this.tenant) : device.tenants.anonymous;
	}

	private DevicePool leastLoaded() {
		List<DevicePool> devices = this.pools.pools();
		if (devices.isEmpty()) {
			throw new DeviceUnavailableException("There is no device. Add one with CudaPools.addDevice.", null);
		}
		DevicePool best = devices.get(0);
		if (devices.size() > 1) {
			double least = Double.POSITIVE_INFINITY;
			for (DevicePool device : devices) {
				double load = loadOf(device.engine());
				if (load < least) {
					least = load;
					best = device;
				}
			}
		}
		return best;
	}

	/** A device that cannot take the scope is chosen last, and then explains why. */
	private double loadOf(Device device) {
		if (!device.lifecycle.isUsable()) {
			return Double.POSITIVE_INFINITY;
		}
		if (this.tenant != null && !device.tenants.has(this.tenant)) {
			return Double.MAX_VALUE;
		}
		long capacity = device.heap.capacity();
		if (this.reserved > capacity) {
			return Double.MAX_VALUE / 2;
		}
		return (double) (device.heap.used() + this.reserved) / Math.max(1, capacity)
				+ device.streams.scopes() * SCOPE_LOAD + device.waiters.count()
				+ device.waiting.unstarted() * SCOPE_LOAD;
	}

	private static final class AsyncSteps<T extends @Nullable Object> implements AsyncScope.Steps<T> {

		private final ScopeSpec spec;

		private final DevicePool pool;

		private final Account account;

		/** Gives up its place among the calls that have yet to begin. */
		private final Runnable started;

		private final Function<CudaScope, ? extends CompletionStage<T>> work;

		private final @Nullable Observed observed;

		private @Nullable CudaScope scope;

		AsyncSteps(ScopeSpec spec, DevicePool pool, Account account,
				Function<CudaScope, ? extends CompletionStage<T>> work, @Nullable Observed observed, Runnable started) {
			this.pool = pool;
			this.account = account;
			this.started = started;
			this.observed = observed;
			this.spec = spec;
			this.work = work;
		}

		@Override
		public Scope open() {
			this.scope = this.spec.openEmpty(this.pool, this.account, Scope.Style.ASYNCHRONOUS, this.observed);
			return this.scope.scope;
		}

		@Override
		public CompletableFuture<?> prepare() {
			CompletableFuture<?> prepared = Objects.requireNonNull(this.scope)
				.prepareAsync(this.spec.groups, this.spec.reserved);
			if (this.observed != null) {
				this.observed.waitsFor(prepared);
			}
			return prepared;
		}

		@Override
		public CompletionStage<T> work() {
			this.started.run();
			CudaScope open = Objects.requireNonNull(this.scope);
			return (this.observed != null) ? this.observed.within(() -> this.work.apply(open)) : this.work.apply(open);
		}

		@Override
		public void ended(@Nullable Throwable failure) {
			this.started.run();
			if (this.scope != null) {
				this.scope.scope.noteFailure(failure);
			}
			if (this.observed != null) {
				this.observed.end(failure);
			}
		}

	}

}
