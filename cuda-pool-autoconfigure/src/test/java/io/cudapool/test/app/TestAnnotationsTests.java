package io.cudapool.test.app;

import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.time.Duration;

import io.cudapool.CudaKernel;
import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;
import io.cudapool.ReclaimHook;
import io.cudapool.driver.Grid;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.support.MemoryKind;
import io.cudapool.support.TestKernels;
import io.cudapool.test.AutoConfigureCudaPool;
import io.cudapool.test.CudaPoolTest;
import io.cudapool.test.SimulatedGpu;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.availability.ApplicationAvailability;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Import;
import org.springframework.test.context.TestContextManager;
import org.springframework.util.function.ThrowingConsumer;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatNoException;

/**
 * Each test plays test methods of a user's class through Spring's test framework, so that
 * it can see them fail and see what the next one gets.
 */
class TestAnnotationsTests {

	private static final CudaKernel FILL = CudaKernel.fromPtx(TestKernels.PTX, "fill").withTwin(TestKernels.FILL);

	@Test
	void theSliceHasOnlyThePoolsAndWhatIsImported() throws Exception {
		play(new Bare(), (test) -> {
			assertThat(test.pools.driver().name()).isEqualTo("simulated");
			assertThat(test.pool().stats().limitBytes()).isEqualTo(1L << 30);
			assertThat(test.context.getBeanNamesForType(Model.class)).isEmpty();
			assertThat(test.context.getBeanNamesForType(ApplicationAvailability.class)).isEmpty();
		});
	}

	@Test
	void aWholeApplicationIsSimulatedWhateverItsPropertiesSay() throws Exception {
		play(new Whole(), (test) -> {
			assertThat(test.pools.driver()).isSameAs(test.gpu.driver());
			assertThat(test.context.getBean(Model.class).weights.sizeBytes()).isEqualTo(1000);
		});
	}

	@Test
	void aLeakFailsItsOwnTestAndIsNamed() throws Exception {
		Slice slice = new Slice();
		assertThatExceptionOfType(AssertionError.class).isThrownBy(() -> play(slice, TestAnnotationsTests::forget))
			.withMessageContainingAll("3 KiB on device 0", "TestAnnotationsTests.forget", "4 KiB of pinned")
			.withMessageNotContaining("Model");
		play(slice, (test) -> assertThat(test.pool().stats().usedBytes()).isEqualTo(1024));
	}

	private static void forget(UserTest test) {
		test.pools.allocate(0, 3072);
		test.pools.pinned().allocate(4096);
	}

	@Test
	void longLivedAndAllowedBuffersAreNoLeaks() throws Exception {
		Bare bare = new Bare();
		play(bare, (test) -> test.pools.allocate(0, 512).markLongLived());
		play(bare, (test) -> {
			assertThat(test.pool().stats().usedBytes()).isEqualTo(512);
			test.gpu.allowLeaks();
			forget(test);
		});
	}

	@ParameterizedTest
	@EnumSource
	void aLeakOfAnyKindFailsItsTestAndShowsItsStack(MemoryKind kind) throws Exception {
		Bare bare = new Bare();
		play(bare, (test) -> assertThatNoException()
			.isThrownBy(() -> kind.allocate(test.pools, test.pool().defaultStream(), 3072).close()));
		assertThatExceptionOfType(AssertionError.class)
			.isThrownBy(() -> play(bare, (test) -> kind.allocate(test.pools, test.pool().defaultStream(), 3072)))
			.withMessageContainingAll("3 KiB", "MemoryKind.allocate");
	}

	@Test
	@ExtendWith(OutputCaptureExtension.class)
	void aLeakedStreamEmptyScopeOrSpillGroupIsOnlyAWarning(CapturedOutput output) throws Exception {
		Bare bare = new Bare();
		play(bare, (test) -> test.pools.run((scope) -> test.pool().createStream().close()));
		assertThat(output).doesNotContain("WARN");
		play(bare, (test) -> test.pool().createStream());
		assertThat(output).containsPattern("WARN.*stream").doesNotContainPattern("WARN.*1 scope");
		play(bare, (test) -> test.pools.scope().open());
		assertThat(output).containsPattern("WARN.*scope").doesNotContain("spill group");
		play(bare, (test) -> test.pool().createSpillGroup("index").allocate(1));
		assertThat(output).containsPattern("WARN.*1 spill group");
		play(bare, (test) -> assertThat(test.pool().stats().usedBytes()).isZero());
	}

	@Test
	void outOfMemoryLeavesNoGapAndEndsWithTheTest() throws Exception {
		Slice slice = new Slice();
		play(slice, (test) -> {
			test.gpu.injectOutOfMemory(0);
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> test.pools.run((scope) -> scope.allocate(1)));
		});
		CudaPools first = slice.pools;
		play(slice, (test) -> test.pools.allocate(0, 1L << 30).close());
		assertThat(slice.pools).isSameAs(first);
	}

	@Test
	void outOfMemoryReachesATenantInsideItsGuarantee() throws Exception {
		play(new Budgeted(), (test) -> test.pools.scope().tenant("search").run((scope) -> {
			scope.allocate(1);
			test.gpu.injectOutOfMemory(0);
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> scope.allocate(1));
		}));
	}

	@Test
	void aHookCanRescueARequestFromOutOfMemory() throws Exception {
		play(new Slice(), (test) -> {
			DeviceBuffer spare = test.pools.allocate(0, 64 << 20);
			ReclaimHook hook = (pool, bytes) -> spare.close();
			test.pools.addReclaimHook(hook);
			test.gpu.injectOutOfMemory(0);
			assertThat(test.pool().stats().usedBytes()).isGreaterThan(64 << 20);
			test.pool().acquire(test.pool().defaultStream(), 32 << 20, Duration.ofMinutes(1)).close();
			test.pools.removeReclaimHook(hook);
		});
	}

	@Test
	void aStickyErrorDoesNotReachTheNextTest() throws Exception {
		Bare bare = new Bare();
		play(bare, (test) -> {
			test.gpu.injectStickyError(0);
			assertThat(test.pool().state()).isEqualTo(DeviceState.FAILED);
		});
		play(bare, (test) -> {
			test.pools.allocate(0, 1).close();
			test.gpu.driver().injectStickyError(0);
		});
		play(bare, (test) -> assertThat(firstFilledByte(test.pools)).isEqualTo(7));
	}

	@Test
	void aRegisteredTwinRunsForOneTest() throws Exception {
		Slice slice = new Slice();
		play(slice, (test) -> {
			test.gpu.registerTwin("fill",
					(launch) -> launch.write(launch.longArgument(0), ByteBuffer.wrap(new byte[] { 42 })));
			assertThat(firstFilledByte(test.pools)).isEqualTo(42);
		});
		play(slice, (test) -> assertThat(firstFilledByte(test.pools)).isEqualTo(7));
	}

	private static int firstFilledByte(CudaPools pools) {
		return pools.call((scope) -> {
			DeviceBuffer word = scope.allocate(4);
			scope.launch(FILL, Grid.covering(1), word, 1L, 7);
			return word.toByteArray()[0];
		});
	}

	static void play(UserTest test, ThrowingConsumer<UserTest> body) throws Exception {
		TestContextManager manager = new TestContextManager(test.getClass());
		Method method = UserTest.class.getDeclaredMethod("pool");
		manager.prepareTestInstance(test);
		manager.beforeTestMethod(test, method);
		body.accept(test);
		manager.afterTestMethod(test, method, null);
	}

	abstract static class UserTest {

		@Autowired
		ApplicationContext context;

		@Autowired
		CudaPools pools;

		@Autowired
		SimulatedGpu gpu;

		DevicePool pool() {
			return this.pools.pools().get(0);
		}

	}

	@CudaPoolTest(properties = "cuda.pool.limit=1GiB")
	static class Bare extends UserTest {

	}

	@CudaPoolTest(properties = "cuda.pool.acquire-timeout=0")
	@Import(Model.class)
	static class Slice extends UserTest {

	}

	@CudaPoolTest(properties = { "cuda.pool.acquire-timeout=0", "cuda.pool.limit=64MiB",
			"cuda.pool.tenants.search.guaranteed=64MiB" })
	static class Budgeted extends UserTest {

	}

	@SpringBootTest(properties = "cuda.pool.driver=cuda")
	@AutoConfigureCudaPool
	static class Whole extends UserTest {

	}

}
