package io.cudapool;

import java.util.concurrent.Executors;
import java.util.concurrent.ThreadFactory;
import java.util.function.Function;

import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.JRE;
import org.junit.jupiter.api.condition.OS;

/**
 * Runs the {@link RandomMix}. {@code -Dmix.seed} sets the first seed, and
 * {@code -Dmix.seeds} their number. A seed fixes what each thread does, but not how the
 * threads interleave.
 */
class RandomMixTests {

	@Test
	void onPlatformThreads() {
		mix(Executors.defaultThreadFactory(), (pools) -> RandomMix.Guest.NONE);
	}

	@Test
	@Tag("onnx-runtime")
	@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
	void withModels() {
		mix(Executors.defaultThreadFactory(), RandomModels::new);
	}

	@Test
	@Tag("virtual-threads")
	@EnabledForJreRange(min = JRE.JAVA_21)
	void onVirtualThreads() throws Exception {
		mix(virtualThreads(), (pools) -> RandomMix.Guest.NONE);
	}

	@Test
	@Tag("virtual-threads")
	@EnabledForJreRange(min = JRE.JAVA_21)
	@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
	void withModelsOnVirtualThreads() throws Exception {
		mix(virtualThreads(), RandomModels::new);
	}

	private static ThreadFactory virtualThreads() throws ReflectiveOperationException {
		return (ThreadFactory) Class.forName("java.lang.Thread$Builder")
			.getMethod("factory")
			.invoke(Thread.class.getMethod("ofVirtual").invoke(null));
	}

	private static void mix(ThreadFactory threads, Function<CudaPools, RandomMix.Guest> guest) {
		long first = Long.getLong("mix.seed", 0);
		for (long seed = first; seed < first + Long.getLong("mix.seeds", RandomMix.KINDS); seed++) {
			System.out.println("Random mix with seed " + seed);
			try (RandomMix mix = new RandomMix(seed, guest)) {
				System.out.println(mix.run(threads));
			}
			catch (AssertionError | RuntimeException ex) {
				throw new AssertionError("The mix with seed " + seed + " failed", ex);
			}
		}
	}

}
