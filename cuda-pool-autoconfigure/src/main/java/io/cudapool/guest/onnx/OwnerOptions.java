package io.cudapool.guest.onnx;

import java.util.Arrays;
import java.util.EnumSet;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;

import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.guest.OrtTable;
import io.cudapool.guest.OrtTable.Setting;
import org.jspecify.annotations.Nullable;

/**
 * What is known of the options with which somebody else creates a session. ONNX Runtime
 * cannot read options back, so this is built up as they are set.
 *
 * @param handle the {@code OrtSessionOptions*}
 * @param device the one that it asks CUDA for, or -1
 * @param obstacle why the session cannot be pooled, if anything that was set says so
 */
record OwnerOptions(long handle, Set<Setting> settings, int device, @Nullable String obstacle) {

	private static final int PARALLEL = 1;

	static OwnerOptions fresh(long handle) {
		return new OwnerOptions(handle, Set.of(), -1, null);
	}

	/** As they are after one more call. */
	OwnerOptions with(Setting setting, int number, String text) {
		Set<Setting> all = EnumSet.of(setting);
		all.addAll(this.settings);
		if (setting == Setting.NO_MEMORY_PATTERNS) {
			all.remove(Setting.MEMORY_PATTERNS);
		}
		if (setting == Setting.EXECUTION_MODE && number != PARALLEL) {
			all.remove(setting);
		}
		Map<String, String> cuda = Arrays.stream(text.split(";"))
			.map((pair) -> pair.split("=", 2))
			.filter((pair) -> pair.length == 2)
			.collect(Collectors.toMap((pair) -> pair[0], (pair) -> pair[1], (first, last) -> last));
		if (GuardedOptions.tunes(cuda)) {
			all.add(Setting.TUNING);
		}
		String found = switch (setting) {
			case CUDA -> hasCuda() ? "it adds CUDA twice" : obstacleIn(cuda);
			case CPU -> hasCuda() ? null : "it puts the CPU provider first";
			case TENSOR_RT -> "it uses TensorRT, whose memory is its own";
			case OTHER_PROVIDER -> "it uses another execution provider";
			case EXTERNAL_WEIGHTS -> "it has external initializers, which the pool could not load again";
			default -> null;
		};
		return new OwnerOptions(this.handle, all,
				(setting != Setting.CUDA) ? this.device
						: Integer.parseInt(cuda.getOrDefault("device_id", Integer.toString(number))),
				(this.obstacle != null) ? this.obstacle : found);
	}

	private static @Nullable String obstacleIn(Map<String, String> cuda) {
		Predicate<String> isSet = (key) -> !cuda.getOrDefault(key, "0").equals("0");
		if (isSet.test("has_user_compute_stream") || isSet.test(GuardedOptions.ONE_STREAM)
				|| "0".equals(cuda.get("do_copy_in_default_stream"))) {
			return "it chooses its own streams";
		}
		return isSet.test("enable_cuda_graph") ? "it replays CUDA graphs, whose memory must stay in place"
				: isSet.test("gpu_external_alloc") ? "it has an allocator of its own" : null;
	}

	/** Why the session cannot be pooled, if there is a reason. */
	@Nullable String obstacle(boolean simulated) {
		if (this.settings.contains(Setting.EXECUTION_MODE)) {
			return "it uses the parallel execution mode, whose threads the pool cannot see";
		}
		return (simulated && this.settings.contains(Setting.SHARED_THREADS))
				? "it shares ONNX Runtime's threads, and on the simulator a run has only one" : this.obstacle;
	}

	boolean hasCuda() {
		return this.device >= 0;
	}

	boolean wantsMemoryPatterns() {
		return this.settings.contains(Setting.MEMORY_PATTERNS);
	}

	boolean sharesMemory() {
		return this.settings.contains(Setting.SHARED_WEIGHTS) || this.settings.contains(Setting.CUSTOM_OPERATORS);
	}

	/** A copy that outlives the owner's, until it is {@linkplain #release released}. */
	OwnerOptions copy() {
		return new OwnerOptions(OrtTable.cloneOptions(this.handle), this.settings, this.device, this.obstacle);
	}

	void copyInto(SessionOptions fresh) {
		NativeRuntime.get().binding.copyInto(fresh, this.handle);
	}

	void release() {
		OrtTable.releaseOptions(this.handle);
	}

}
