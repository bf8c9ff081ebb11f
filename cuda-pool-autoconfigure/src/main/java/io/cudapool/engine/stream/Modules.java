package io.cudapool.engine.stream;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.KernelTwin;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The kernels that one context has loaded. Each PTX text is loaded once, however many
 * kernel objects name it.
 */
@Internal
public final class Modules {

	private final DeviceContext context;

	private final ReentrantLock lock = new ReentrantLock();

	private final Map<String, Long> modules = new HashMap<>();

	private final Map<Key, Long> functions = new ConcurrentHashMap<>();

	public Modules(DeviceContext context) {
		this.context = context;
	}

	public long function(String ptx, String name, @Nullable KernelTwin twin) {
		Key key = new Key(ptx, name, twin);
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

	public void close() {
		this.lock.lock();
		try {
			Cleanup.<Long>each(this.modules.values(),
					(module) -> this.context.run((driver) -> driver.unloadModule(module)));
			this.modules.clear();
		}
		finally {
			this.lock.unlock();
		}
	}

	private record Key(String ptx, String name, @Nullable KernelTwin twin) {
	}

}
