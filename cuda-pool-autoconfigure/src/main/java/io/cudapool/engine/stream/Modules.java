package io.cudapool.engine.stream;

import java.lang.ref.WeakReference;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;
import java.util.regex.Pattern;

import io.cudapool.driver.Cleanup;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/**
 * The modules that one context has loaded. Each PTX text is loaded once, however many
 * kernel objects name it.
 * <p>
 * Kernels and open graphs hold their module's {@link Retainer}. Once that is collected,
 * and the work that the pool's streams had by then has ended, a chore unloads the module.
 * The driver's unloading waits for every running kernel, which covers borrowed and closed
 * streams, and is why it happens under no lock.
 * <p>
 * A module with global variables holds its own claim, since unloading would reset them.
 */
@Internal
public final class Modules {

	/**
	 * A variable's declaration, as opposed to an instruction's or a parameter's suffix.
	 */
	private static final Pattern GLOBAL_VARIABLE = Pattern
		.compile("\\.global\\b(?<!\\w\\.global)(?<!\\.ptr\\s{1,8}\\.global)");

	private final Lifecycle device;

	private final Supplier<@Nullable Fence> queuedWork;

	private final Runnable unloader;

	/**
	 * Guards loading, and the modules' fields. A loaded kernel's launch does not take it.
	 */
	private final ReentrantLock lock = new ReentrantLock();

	private final Map<String, LoadedModule> byText = new ConcurrentHashMap<>();

	/**
	 * The modules that no kernel can get any more, until the driver has unloaded them.
	 */
	private final Set<Long> retired = ConcurrentHashMap.newKeySet();

	public Modules(Lifecycle device, Supplier<@Nullable Fence> queuedWork, Background background) {
		this.device = device;
		this.queuedWork = queuedWork;
		this.unloader = background.coalesced("Unloading unused kernels", () -> device.unlessBroken(this::unloadUnused));
	}

	boolean isClosed() {
		return this.device.isClosed();
	}

	LoadedKernel load(Kernel kernel) {
		Retainer claim = claim(kernel.ptx);
		return this.device.context.call((driver) -> {
			long function = driver.function(claim.module, kernel.name(), kernel.twin);
			return new LoadedKernel(this, claim, kernel.signature, function, driver.kernelLimits(function));
		});
	}

	private Retainer claim(String ptx) {
		this.lock.lock();
		try {
			LoadedModule module = this.byText.get(ptx);
			// Within the call, so that a shutdown finds whatever was loaded.
			return ((module != null) ? module : this.device.context.call((driver) -> {
				LoadedModule fresh = new LoadedModule(ptx, driver.loadModule(ptx));
				this.byText.put(ptx, fresh);
				return fresh;
			})).claim();
		}
		finally {
			this.lock.unlock();
		}
	}

	/** Starts the chore if there is anything for it. Never blocks. */
	public void collect() {
		if (!this.retired.isEmpty() || this.byText.values().stream().anyMatch(LoadedModule::isUnclaimed)) {
			this.unloader.run();
		}
	}

	private void unloadUnused() {
		// Keeps a shutdown from looking while a module is on its way between the two.
		this.device.context.enter();
		this.lock.lock();
		try {
			this.byText.values().forEach(this::retireIfUnused);
		}
		finally {
			this.lock.unlock();
			this.device.context.exit();
		}
		unloadRetired();
	}

	private void retireIfUnused(LoadedModule module) {
		if (!module.isUnclaimed()) {
			return;
		}
		if (!module.fenced) {
			module.lastWork = this.queuedWork.get();
			module.fenced = true;
		}
		for (Fence work = module.lastWork; work != null; work = work.next()) {
			if (!work.timeline().poll(work.stamp())) {
				return;
			}
		}
		retire(module);
	}

	private void retire(LoadedModule module) {
		this.byText.remove(module.ptx);
		this.retired.add(module.handle);
	}

	private void unloadRetired() {
		Cleanup.<Long>each(List.copyOf(this.retired), (module) -> this.device.context.run((driver) -> {
			driver.unloadModule(module);
			this.retired.remove(module);
		}));
	}

	/** Unloads them all. No other thread can call the driver any more. */
	public void close() {
		this.byText.values().forEach(this::retire);
		unloadRetired();
	}

	/** Whoever holds this keeps a module loaded. */
	static final class Retainer {

		private final long module;

		private Retainer(long module) {
			this.module = module;
		}

	}

	private static final class LoadedModule {

		private final String ptx;

		private final long handle;

		private volatile WeakReference<Retainer> claim = new WeakReference<>(null);

		/** Set if it has global variables. */
		private final @Nullable Retainer permanent;

		/** Whether {@link #lastWork} was noted after the claim was collected. */
		private boolean fenced;

		private @Nullable Fence lastWork;

		LoadedModule(String ptx, long handle) {
			this.ptx = ptx;
			this.handle = handle;
			this.permanent = GLOBAL_VARIABLE.matcher(ptx).find() ? new Retainer(handle) : null;
		}

		Retainer claim() {
			Retainer held = (this.permanent != null) ? this.permanent : this.claim.get();
			if (held == null) {
				held = new Retainer(this.handle);
				this.claim = new WeakReference<>(held);
				this.fenced = false;
				this.lastWork = null;
			}
			return held;
		}

		boolean isUnclaimed() {
			return this.permanent == null && this.claim.refersTo(null);
		}

	}

}
