package io.cudapool.driver.simulated;

import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

import io.cudapool.driver.BufferMap;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.Grid;
import io.cudapool.driver.KernelLimits;
import io.cudapool.driver.KernelTwin;
import org.jspecify.annotations.Nullable;

/** Modules and their kernels, which run as Java twins. */
final class Kernels {

	private static final int USUAL_SHARED_BYTES = 48 * 1024;

	/** As on a card of compute capability 9.0. */
	private static final int MOST_SHARED_BYTES = 227 * 1024;

	private static final Pattern COMMENT = Pattern.compile("//[^\\n]*|/\\*.*?\\*/", Pattern.DOTALL);

	private static final Pattern HEADER = Pattern.compile("\\s*\\.version\\s+\\d+\\.\\d+\\s+\\.target\\s");

	private static final Pattern ENTRY = Pattern.compile("\\.entry\\s+([\\w$%]+)");

	private final AddressSpace space;

	private final Map<Long, LoadedModule> modules = new HashMap<>();

	private final Map<Long, Kernel> kernels = new HashMap<>();

	private final Map<String, KernelTwin> overrides = new HashMap<>();

	/** The kernels that were allowed another amount of shared memory than the usual. */
	private final Map<Long, Integer> sharedBytes = new HashMap<>();

	private long nextHandle = 0x6800_0000_0000L;

	Kernels(AddressSpace space) {
		this.space = space;
	}

	void register(String name, KernelTwin twin) {
		this.overrides.put(name, twin);
	}

	long load(Context context, String ptx) {
		String code = COMMENT.matcher(ptx).replaceAll(" ");
		if (!HEADER.matcher(code).lookingAt()) {
			throw new Refusal(Refusal.INVALID_PTX, "PTX begins with .version and .target; compile with nvcc --ptx");
		}
		Set<String> entries = ENTRY.matcher(code).results().map((match) -> match.group(1)).collect(Collectors.toSet());
		this.modules.put(this.nextHandle, new LoadedModule(context, entries, new HashMap<>()));
		return this.nextHandle++;
	}

	void unload(long module) {
		Refusal.found(this.modules.remove(module), Cuda.ERROR_INVALID_HANDLE, "not a loaded module");
		this.kernels.values().removeIf((kernel) -> kernel.module() == module);
		this.sharedBytes.keySet().retainAll(this.kernels.keySet());
	}

	void contextDestroyed(Context context) {
		this.modules.values().removeIf((module) -> module.context() == context);
		this.kernels.values().removeIf((kernel) -> kernel.context() == context);
		this.sharedBytes.keySet().retainAll(this.kernels.keySet());
	}

	long find(long handle, String name, @Nullable KernelTwin twin) {
		LoadedModule module = Refusal.found(this.modules.get(handle), Cuda.ERROR_INVALID_HANDLE, "not a loaded module");
		if (!module.entries().contains(name)) {
			throw new Refusal(Refusal.NOT_FOUND,
					"the module has no kernel '" + name + "', only " + new TreeSet<>(module.entries()));
		}
		return module.functions().computeIfAbsent(new Kernel(handle, module.context(), name, twin), (kernel) -> {
			this.kernels.put(this.nextHandle, kernel);
			return this.nextHandle++;
		});
	}

	KernelLimits limits(long function) {
		kernel(function);
		return new KernelLimits(KernelLimits.THREADS, this.sharedBytes.getOrDefault(function, USUAL_SHARED_BYTES),
				MOST_SHARED_BYTES, true);
	}

	void allowSharedMemory(long function, int bytes) {
		Refusal.require(bytes >= 0 && bytes <= limits(function).mostSharedBytes(), "the device has less shared memory");
		this.sharedBytes.put(function, bytes);
	}

	private Kernel kernel(long function) {
		return Refusal.found(this.kernels.get(function), Cuda.ERROR_INVALID_HANDLE, "not a loaded kernel");
	}

	/** Checks a launch and returns the work that performs it. */
	Captures.Node prepare(long function, Grid grid, Stream stream, long[] words, int[] sizes,
			@Nullable BufferMap buffers) {
		Kernel kernel = kernel(function);
		if (kernel.context() != stream.context) {
			throw new Refusal(Cuda.ERROR_INVALID_HANDLE, "the kernel and the stream belong to different contexts");
		}
		Refusal.require(
				grid.threadsZ() <= KernelLimits.THREADS_Z
						&& (long) grid.threadsX() * grid.threadsY() <= KernelLimits.THREADS / grid.threadsZ()
						&& grid.blocksY() <= KernelLimits.BLOCKS_YZ && grid.blocksZ() <= KernelLimits.BLOCKS_YZ,
				"a block has at most 1024 threads (64 in z), a grid 65535 blocks in y and z");
		Refusal.require(grid.sharedBytes() <= limits(function).usualSharedBytes(),
				"the kernel has not been allowed that much shared memory");
		KernelTwin twin = this.overrides.containsKey(kernel.name()) ? this.overrides.get(kernel.name()) : kernel.twin();
		if (twin == null) {
			throw new IllegalStateException("The simulated driver cannot run PTX, and kernel '" + kernel.name()
					+ "' has no Java twin. Give the kernel a KernelTwin, or call SimulatedDriver.registerTwin(\""
					+ kernel.name() + "\", twin).");
		}
		long[] values = words.clone();
		int[] lengths = sizes.clone();
		return new Captures.Node("kernel " + kernel.name(),
				(work) -> twin.run(new TwinLaunch(this.space, work, grid, values, lengths, buffers)));
	}

	private record LoadedModule(Context context, Set<String> entries, Map<Kernel, Long> functions) {
	}

	private record Kernel(long module, Context context, String name, @Nullable KernelTwin twin) {
	}

}
