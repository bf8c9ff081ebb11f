package io.cudapool.engine.stream;

import java.util.Arrays;
import java.util.stream.Stream;

import io.cudapool.driver.KernelTwin;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The engine's side of a kernel. It remembers where it is loaded, so a launch looks
 * nothing up, and it keeps those modules loaded for as long as it is reachable.
 */
@Internal
public final class Kernel {

	public final KernelSignature signature;

	final String ptx;

	final @Nullable KernelTwin twin;

	/** One for each context. Replaced under the monitor. */
	private volatile LoadedKernel[] loaded = {};

	public Kernel(String ptx, String name) {
		this(ptx, new KernelSignature(ptx, name), null);
	}

	private Kernel(String ptx, KernelSignature signature, @Nullable KernelTwin twin) {
		this.ptx = ptx;
		this.signature = signature;
		this.twin = twin;
	}

	public Kernel withTwin(KernelTwin twin) {
		return new Kernel(this.ptx, this.signature, twin);
	}

	public String name() {
		return this.signature.name;
	}

	/** This kernel in one context, which loads it if it has not yet. */
	public LoadedKernel in(Modules modules) {
		for (LoadedKernel candidate : this.loaded) {
			if (candidate.isIn(modules)) {
				return candidate;
			}
		}
		return remember(modules, modules.load(this));
	}

	private synchronized LoadedKernel remember(Modules modules, LoadedKernel fresh) {
		Stream<LoadedKernel> others = Arrays.stream(this.loaded)
			.filter((other) -> !other.isIn(modules) && !other.isStale());
		this.loaded = Stream.concat(Stream.of(fresh), others).toArray(LoadedKernel[]::new);
		return fresh;
	}

}
