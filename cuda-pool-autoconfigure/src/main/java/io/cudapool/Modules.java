package io.cudapool;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.KernelTwin;
import org.jspecify.annotations.Nullable;

/**
 * The kernels that one context has loaded. Each PTX text is loaded once, however many
 * kernel objects name it.
 */
final class Modules {

	private final DeviceContext context;

	private final ReentrantLock lock = new ReentrantLock();

	private final Map<String, Long> modules = new HashMap<>();

	private final Map<Key, Long> functions = new ConcurrentHashMap<>();

	Modules(DeviceContext context) {
		this.context = context;
	}

	long function(CudaKernel kernel) {
		Key key = new Key(kernel.ptx(), kernel.name(), kernel.twin());
		Long function = this.functions.get(key);
		return (function != null) ? function : load(key);
	}

	private long load(Key key) {
		this.lock.lock();
		try {
			long module = this.modules.computeIfAbsent(key.ptx,
					(ptx) -> this.context.call((driver) -> driver.loadModule(ptx)));
			long function = this.context.call((driver) -> driver.function(module, key.name, key.twin));
			this.functions.put(key, function);
			return function;
		}
		finally {
			this.lock.unlock();
		}
	}

	void close() {
		this.lock.lock();
		try {
			this.modules.values().forEach((module) -> this.context.run((driver) -> driver.unloadModule(module)));
			this.modules.clear();
		}
		finally {
			this.lock.unlock();
		}
	}

	private record Key(String ptx, String name, @Nullable KernelTwin twin) {
	}

}
