package io.cudapool.engine.base;

import java.lang.management.ManagementFactory;

import io.cudapool.error.Internal;

/**
 * The memory of the machine, or of the container where that has a limit.
 */
@Internal
public final class HostMemory {

	private HostMemory() {
	}

	public static long total() {
		// Without that module, the JVM's own default of a quarter for its heap is the
		// best guess.
		return ModuleLayer.boot().findModule("jdk.management").isPresent() ? Managed.total()
				: 4 * Runtime.getRuntime().maxMemory();
	}

	/** Loaded only where its module is. */
	private static final class Managed {

		static long total() {
			return ((com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean())
				.getTotalMemorySize();
		}

	}

}
