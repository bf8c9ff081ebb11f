package io.cudapool.guest;

import java.lang.management.ManagementFactory;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Random;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import javax.tools.ToolProvider;

import com.sun.management.ThreadMXBean;
import io.cudapool.AllocatorType;
import io.cudapool.BlockInfo;
import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.LeakDetection;
import io.cudapool.MemorySize;
import io.cudapool.autoconfigure.CudaPoolAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolLibTorchAutoConfiguration;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.LogCapture;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatRuntimeException;

/**
 * Drives the real bridge from a stand-in for libtorch, on the simulator.
 */
@Tag("guests")
class LibTorchTests {

	private static final long LIMIT = 16 * MIB;

	private static final String DJL = """
			package ai.djl.engine;
			public class Engine { public static void getEngine(String name) { %s } }
			""";

	private static final String JAVACPP = """
			package org.bytedeco.pytorch.global;
			public class torch { static { %s } }
			""";

	private static String library;

	private final SimulatedDriver simulator = SimulatedDriver.builder().devices(2).build();

	private final AtomicBoolean heapIsFull = new AtomicBoolean();

	/** Not a {@link SimulatedDriver}, on which nothing is installed. */
	private final CudaDriver driver = DriverProxy.filtering(this.simulator, (call) -> {
		if (call.equals("streamContext") && this.heapIsFull.get()) {
			throw new OutOfMemoryError("Java heap space");
		}
		return true;
	});

	private CudaPools pools;

	private DevicePool pool;

	@BeforeAll
	static void load() throws Exception {
		library = FakeTorch.load();
	}

	@BeforeEach
	void start() {
		this.pools = CudaPools.builder(this.driver).build();
		this.pool = this.pools.addDevice(0,
				Rig.limited(LIMIT).withLeakDetection(LeakDetection.ALL, Duration.ofNanos(1)));
		LibTorch.install(this.pools);
	}

	@AfterEach
	void stop() {
		this.pools.close();
		assertThat(this.simulator.violations()).isEmpty();
	}

	private static long streamOn(DevicePool pool) {
		return Internals.engine(pool).lifecycle.context.call(DriverCalls::createStream);
	}

	@Test
	void itsMemoryIsLabelledAndIsNoLeak() {
		long tensor = FakeTorch.allocate(MIB, 0, 0);
		assertThat(this.pool.blocks()).filteredOn((block) -> block.address() == tensor)
			.extracting(BlockInfo::label)
			.containsExactly("libtorch");
		assertThat(this.pool.suspectedLeaks()).isEmpty();
		FakeTorch.free(tensor);
		assertThat(this.pool.stats().usedBytes()).isZero();
		assertThat(FakeTorch.allocate(0, 0, 0)).isZero();
	}

	@Test
	void aPairOnItsStreamMakesNoDriverCallAndTheStreamIsNeverDestroyed() {
		long stream = streamOn(this.pool);
		FakeTorch.free(FakeTorch.allocate(MIB, 0, stream));
		long calls = this.simulator.callCount();
		for (int i = 0; i < 100; i++) {
			FakeTorch.free(FakeTorch.allocate(MIB, 0, stream));
		}
		assertThat(this.simulator.callCount()).isEqualTo(calls);
		this.pools.close();
		assertThat(this.simulator.callCount("destroyStream")).isZero();
	}

	@ParameterizedTest
	@ValueSource(ints = { 0, 1 })
	void aRecordedStreamKeepsTheMemoryUntilItsWorkEnds(int device) {
		this.pools.addDevice(1, Rig.limited(LIMIT));
		startFrontCache();
		FakeTorch.free(FakeTorch.allocate(256, device, 0));
		assertThat(isReusedUnderAnotherStreamsWork(device, false)).isTrue();
		assertThat(isReusedUnderAnotherStreamsWork(device, true)).isFalse();
	}

	/** Whether the home stream has the same memory again, and need not wait for it. */
	private boolean isReusedUnderAnotherStreamsWork(int device, boolean record) {
		long home = streamOn(this.pool);
		DevicePool other = this.pools.require(device);
		long side = streamOn(other);
		long scratch = FakeTorch.allocate(256, device, side);
		long tensor = FakeTorch.allocate(MIB, 0, home);
		long waits = this.simulator.callCount("waitForEvent");
		try (SimulatedDriver.Hold hold = this.simulator.hold(side)) {
			Internals.engine(other).lifecycle.context.run((calls) -> calls.fill(scratch, (byte) 1, 256, side));
			if (record) {
				FakeTorch.recordStream(tensor, side);
			}
			assertThat(this.simulator.callCount("waitForEvent")).isEqualTo(waits);
			FakeTorch.free(tensor);
			return FakeTorch.allocate(MIB, 0, home) == tensor && this.simulator.callCount("waitForEvent") == waits;
		}
	}

	/**
	 * The first block of a device is not kept by the bridge, so tests of what is kept
	 * make it first.
	 */
	private long startFrontCache() {
		long stream = streamOn(this.pool);
		FakeTorch.free(FakeTorch.allocate(256, 0, stream));
		this.pool.emptyCache();
		return stream;
	}

	private static long freed(long bytes, long stream) {
		long address = FakeTorch.allocate(bytes, 0, stream);
		FakeTorch.free(address);
		return address;
	}

	@ParameterizedTest
	@ValueSource(longs = { 1000, MIB })
	void aRepeatedPairStaysOutOfJavaAndCountsAsAHit(long bytes) {
		long stream = startFrontCache();
		long address = freed(bytes, stream);
		long hits = this.pool.stats().hits();
		ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
		long garbage = threads.getCurrentThreadAllocatedBytes();
		long same = 0;
		for (int i = 0; i < 10_000; i++) {
			same += (freed(bytes, stream) == address) ? 1 : 0;
		}
		assertThat(threads.getCurrentThreadAllocatedBytes() - garbage).as("less than a byte a pair").isLessThan(10_000);
		assertThat(same).isEqualTo(10_000);
		assertThat(this.pool.stats().hits()).isEqualTo(hits + 10_000);
		assertThat(this.pool.stats().usedBytes()).isZero();
	}

	@Test
	void whatTheBridgeKeepsIsFreeForEveryoneElse() {
		long stream = startFrontCache();
		freed(LIMIT, stream);
		this.pool.allocate(LIMIT).close();
		long address = freed(LIMIT, stream);
		assertThat(this.pool.blocks()).extracting(BlockInfo::label).doesNotContain("libtorch");
		freed(LIMIT, stream);
		assertThat(this.pool.free(address)).isFalse();
		freed(LIMIT, stream);
		assertThat(this.pool.emptyCache()).isEqualTo(LIMIT);
		freed(LIMIT, stream);
		this.pools.close();
		assertThat(this.simulator.allocatedBytes(0)).isZero();
	}

	@Test
	void aKeptBlockGoesToAnotherStreamOnlyBehindItsWork() {
		long stream = startFrontCache();
		long other = streamOn(this.pool);
		long address = FakeTorch.allocate(LIMIT, 0, stream);
		try (SimulatedDriver.Hold hold = this.simulator.hold(stream)) {
			Internals.engine(this.pool).lifecycle.context.run((calls) -> calls.fill(address, (byte) 1, LIMIT, stream));
			FakeTorch.free(address);
			assertThat(FakeTorch.allocate(LIMIT, 0, other)).isEqualTo(address);
			assertThat(this.simulator.callCount("waitForEvent")).isOne();
		}
	}

	@Test
	void nothingKeptIsHandedOutOfADrainedFailedOrClosedPool() {
		long stream = startFrontCache();
		freed(MIB, stream);
		this.pool.drain();
		assertRefused(() -> FakeTorch.allocate(MIB, 0, stream), "drain");
		this.pool.resume();
		freed(MIB, stream);
		this.simulator.failNext("createStream", Cuda.ERROR_ILLEGAL_ADDRESS);
		assertThatRuntimeException().isThrownBy(() -> streamOn(this.pool));
		assertRefused(() -> FakeTorch.allocate(MIB, 0, stream), "has failed");
		this.pools.close();
		assertRefused(() -> FakeTorch.allocate(MIB, 0, stream), "closed");
	}

	@Test
	void aKeptBlockIsZeroedWhereEveryBlockMustBe() {
		DevicePool zeroing = this.pools.addDevice(1, Rig.limited(LIMIT).withZeroOnReuse(true));
		long stream = streamOn(zeroing);
		for (int i = 1; i <= 4; i++) {
			FakeTorch.free(FakeTorch.allocate(MIB, 1, stream));
			assertThat(this.simulator.callCount("fill")).isEqualTo(i);
		}
	}

	@Test
	void aSecondFreeDoesNotGiveABlockTwoOwners() {
		long stream = startFrontCache();
		FakeTorch.free(freed(MIB, stream));
		assertThat(FakeTorch.allocate(MIB, 0, stream)).isNotEqualTo(FakeTorch.allocate(MIB, 0, stream));
		assertThat(this.pool.stats().usedBytes()).isEqualTo(2 * MIB);
	}

	@Test
	void threadsThatShareThePoolWithItNeverOverlapAndLoseNothing() {
		NavigableMap<Long, Long> live = new TreeMap<>();
		List<CompletableFuture<Boolean>> threads = IntStream.range(0, 3).mapToObj((seed) -> Rig.inThread(() -> {
			churn(new Random(seed), streamOn(this.pool), live);
			return true;
		})).toList();
		while (!threads.stream().allMatch(CompletableFuture::isDone)) {
			try (DeviceBuffer buffer = this.pool.allocate(300_000)) {
				claim(live, buffer.address(), 300_000);
				synchronized (live) {
					live.remove(buffer.address());
				}
			}
			this.pool.emptyCache();
			LockSupport.parkNanos(2_000_000);
		}
		threads.forEach(Rig::get);
		assertThat(this.pool.stats().usedBytes()).isZero();
		this.pool.emptyCache();
		assertThat(this.simulator.allocatedBytes(0)).isZero();
	}

	/** Bursts of up to 1,500 blocks, which is more than the bridge keeps. */
	private static void churn(Random random, long stream, NavigableMap<Long, Long> live) {
		for (int burst = 0; burst < 40; burst++) {
			long[] addresses = new long[1 + random.nextInt(1500)];
			for (int i = 0; i < addresses.length; i++) {
				long bytes = (i < 2) ? 300_000 : 100L << random.nextInt(4);
				addresses[i] = FakeTorch.allocate(bytes, 0, stream);
				claim(live, addresses[i], bytes);
			}
			for (long address : addresses) {
				synchronized (live) {
					live.remove(address);
				}
				if (random.nextInt(100) == 0) {
					FakeTorch.recordStream(address, 0);
				}
				FakeTorch.free(address);
			}
		}
	}

	private static void claim(NavigableMap<Long, Long> live, long address, long bytes) {
		synchronized (live) {
			Map.Entry<Long, Long> below = live.floorEntry(address + bytes - 1);
			assertThat((below != null) ? below.getValue() : 0).isLessThanOrEqualTo(address);
			live.put(address, address + bytes);
		}
	}

	@Test
	void aShortageIsItsOwnErrorAtOnceEvenWhileOthersQueue() {
		long tensor = FakeTorch.allocate(12 * MIB, 0, 0);
		CompletableFuture<DeviceBuffer> waiter = this.pool.acquireAsync(this.pool.defaultStream(), 8 * MIB,
				Duration.ofHours(1));
		assertThatRuntimeException().isThrownBy(() -> FakeTorch.allocate(8 * MIB, 0, 0))
			.withMessageStartingWith("c10::OutOfMemoryError: CUDA out of memory. ")
			.withMessageContaining("'libtorch' 12 MiB");
		FakeTorch.free(FakeTorch.allocate(MIB, 0, 0));
		assertThat(waiter).isNotDone();
		FakeTorch.free(tensor);
		Rig.get(waiter).close();
	}

	@Test
	void otherFailuresArePlainErrors() {
		assertRefused(() -> FakeTorch.allocate(MIB, 1, 0), "Device 1 has no pool");
		assertRefused(() -> FakeTorch.allocate(MIB, 0, 2), "per-thread default stream");
		assertRefused(FakeTorch::beginCapture, "refuses CUDA graph capture");
		long stream = streamOn(this.pool);
		this.heapIsFull.set(true);
		assertRefused(() -> FakeTorch.allocate(MIB, 0, stream), "OutOfMemoryError: Java heap space");
		this.heapIsFull.set(false);
		long tensor = FakeTorch.allocate(MIB, 0, stream);
		this.pool.drain();
		assertRefused(() -> FakeTorch.allocate(MIB, 0, stream), "drain");
		this.pools.close();
		assertRefused(() -> FakeTorch.allocate(MIB, 0, stream), "closed");
		FakeTorch.recordStream(tensor, 0);
		FakeTorch.free(tensor);
		FakeTorch.emptyCache();
	}

	private static void assertRefused(Runnable call, String reason) {
		assertThatRuntimeException().isThrownBy(call::run)
			.withMessageStartingWith("c10::Error: ")
			.withMessageContaining(reason);
	}

	@Test
	void emptyCacheGivesTheMemoryBack() {
		FakeTorch.free(FakeTorch.allocate(MIB, 0, streamOn(this.pool)));
		assertThat(this.simulator.allocatedBytes(0)).isPositive();
		FakeTorch.emptyCache();
		assertThat(this.simulator.allocatedBytes(0)).isZero();
	}

	@Test
	void itsOwnThreadsAreAttachedAndLetGo() {
		FakeTorch.free(FakeTorch.allocateInOwnThread(MIB));
		assertThatRuntimeException().isThrownBy(() -> FakeTorch.allocateInOwnThread(2 * LIMIT))
			.withMessageStartingWith("c10::OutOfMemoryError");
		assertThat(Thread.getAllStackTraces().keySet()).extracting(Thread::getName).doesNotContain("cuda-pool-guest");
	}

	@Test
	void aFreeKeepsThePendingExceptionOfItsCaller() {
		RuntimeException pending = new RuntimeException();
		long tensor = FakeTorch.allocate(MIB, 0, 0);
		assertThatRuntimeException().isThrownBy(() -> FakeTorch.throwAndFree(pending, tensor)).isSameAs(pending);
		assertThat(this.pool.stats().usedBytes()).isZero();
	}

	@Test
	void liveTensorsSurviveAQuietShutdownAndARestart() {
		long live = FakeTorch.allocate(2 * MIB, 0, 0);
		FakeTorch.free(FakeTorch.allocate(8 * MIB, 0, 0));
		try (LogCapture log = new LogCapture()) {
			this.pools.close();
			assertThat(log.text()).isEmpty();
		}
		assertThat(this.simulator.allocatedBytes(0)).isEqualTo(2 * MIB);
		start();
		Internals.engine(this.pool).lifecycle.context.run((calls) -> calls.fill(live, (byte) 1, 2 * MIB, 0));
		this.simulator.runAll();
		long next = FakeTorch.allocate(2 * MIB, 0, 0);
		FakeTorch.free(live);
		assertThat(this.pool.stats().usedBytes()).isEqualTo(2 * MIB);
		FakeTorch.free(next);
		this.pools.close();
		assertThat(this.simulator.allocatedBytes(0)).isZero();
	}

	@ParameterizedTest
	@EnumSource(names = { "PAGED", "SEGMENTED", "DRIVER" })
	void tensorsThatOutliveThePoolsGiveTheirMemoryBackOneByOne(AllocatorType allocator) {
		this.pools.addDevice(1, Rig.limited(1024 * MIB).withAllocator(allocator));
		long first = FakeTorch.allocate(256, 1, 0);
		long neighbour = FakeTorch.allocate(256, 1, 0);
		long large = FakeTorch.allocate(128 * MIB, 1, 0);
		this.pools.close();
		long before = this.simulator.allocatedBytes(1);
		this.pools = CudaPools.builder(this.driver).build();
		DevicePool next = this.pools.addDevice(1, Rig.limited(LIMIT));
		LibTorch.install(this.pools);
		try (LogCapture log = new LogCapture()) {
			fillFrom(next, large, 128 * MIB);
			FakeTorch.free(large);
			assertThat(this.simulator.allocatedBytes(1)).isPositive().isLessThanOrEqualTo(before - 128 * MIB);
			FakeTorch.free(first);
			fillFrom(next, neighbour, 256);
			FakeTorch.free(neighbour);
			assertThat(this.simulator.allocatedBytes(1)).isZero();
			assertThat(log.text()).isEmpty();
		}
	}

	@ParameterizedTest
	@EnumSource(names = { "PAGED", "DRIVER" })
	void eachDeviceThatItUsesCanWriteTheTensorsOfTheOthers(AllocatorType allocator) {
		this.pools.close();
		this.pools = CudaPools.builder(this.driver).build();
		DevicePool first = this.pools.addDevice(0, Rig.limited(1024 * MIB).withAllocator(allocator));
		DevicePool second = this.pools.addDevice(1,
				Rig.limited(1024 * MIB).withAllocator(allocator).withInitialSize(MemorySize.of("32MiB")));
		LibTorch.install(this.pools);
		long small = FakeTorch.allocate(256, 0, 0);
		long large = FakeTorch.allocate(256 * MIB, 0, 0);
		long inReserve = FakeTorch.allocate(MIB, 1, 0);
		long grown = FakeTorch.allocate(256 * MIB, 1, 0);
		long later = FakeTorch.allocate(64 * MIB, 0, 0);
		this.pools.pools().forEach((each) -> each.defaultStream().synchronize());
		fillFrom(first, inReserve, MIB);
		fillFrom(first, grown, 256 * MIB);
		fillFrom(second, small, 256);
		fillFrom(second, large, 256 * MIB);
		fillFrom(second, later, 64 * MIB);
		this.simulator.runAll();
		assertThat(this.simulator.violations()).isEmpty();
	}

	/** A fill needs the same access as a kernel. */
	private static void fillFrom(DevicePool device, long address, long bytes) {
		Internals.engine(device).lifecycle.context.run((calls) -> calls.fill(address, (byte) 1, bytes, 0));
	}

	@Test
	void onlyOneSetOfOpenPoolsServesIt() {
		LibTorch.install(this.pools);
		CudaPools others = CudaPools.create(this.driver);
		assertThatIllegalStateException().isThrownBy(() -> LibTorch.install(others))
			.withMessageContaining("Close them first");
		others.close();
		assertThatIllegalArgumentException().isThrownBy(() -> LibTorch.install(others));
		try (CudaPools simulated = CudaPools.create(this.simulator); LogCapture log = new LogCapture()) {
			LibTorch.install(simulated);
			assertThat(log.text()).contains("keeps its own allocator");
		}
		FakeTorch.allocate(MIB, 0, 0);
		assertThat(this.pool.stats().usedBytes()).isEqualTo(MIB);
	}

	@Test
	void anotherClassLoaderTakesOverOnceThePoolsAreClosed() throws Exception {
		URL[] classes = { CudaPools.class.getProtectionDomain().getCodeSource().getLocation(),
				getClass().getProtectionDomain().getCodeSource().getLocation() };
		try (URLClassLoader loader = new URLClassLoader(classes, ClassLoader.getPlatformClassLoader())) {
			var install = loader.loadClass(Restarted.class.getName()).getMethod("install");
			assertThatExceptionOfType(ReflectiveOperationException.class).isThrownBy(() -> install.invoke(null))
				.havingCause()
				.withMessageContaining("another class loader");
			long outliving = FakeTorch.allocate(MIB, 0, 0);
			this.pools.close();
			try (AutoCloseable restarted = (AutoCloseable) install.invoke(null)) {
				long tensor = FakeTorch.allocate(3 * MIB, 0, 0);
				assertThat(restarted.toString()).contains("used=3 MiB");
				FakeTorch.free(tensor);
				FakeTorch.free(outliving);
				assertThat(this.simulator.allocatedBytes(0)).isZero();
				assertThatRuntimeException().isThrownBy(() -> FakeTorch.allocate(1L << 50, 0, 0))
					.withMessageStartingWith("c10::OutOfMemoryError");
			}
		}
		start();
		assertThat(FakeTorch.allocate(MIB, 0, 0)).isPositive();
	}

	@Test
	void thePropertyInstallsItBeforeTheApplicationsBeansAndOutlastsThem() {
		this.pools.close();
		ApplicationContextRunner runner = new ApplicationContextRunner()
			.withConfiguration(
					AutoConfigurations.of(CudaPoolAutoConfiguration.class, CudaPoolLibTorchAutoConfiguration.class))
			.withBean(Model.class)
			.withBean(CudaDriver.class, () -> this.driver);
		runner.run((context) -> assertThat(context).getFailure().rootCause().hasMessageContaining("closed"));
		runner.withPropertyValues("cuda.pool.guests.libtorch.enabled=true")
			.run((context) -> assertThat(context.getBean(CudaPools.class).require(0).stats().usedBytes())
				.isEqualTo(MIB));
		assertThat(this.simulator.allocatedBytes(0)).isZero();
	}

	@Test
	void aMissingIncompleteOrStartedLibtorchIsAClearError(@TempDir Path folder) throws Exception {
		assertThat(ChildJvm.run(Child.class, "late", library)).contains("too late", "before the first CUDA tensor");
		assertThat(ChildJvm.run(Child.class, "incomplete", FakeTorch.build(folder, "-DINCOMPLETE"))).contains("lacks",
				"set_record_stream_fn", "Use libtorch 2.7 or newer");
	}

	@Test
	void djlIsAskedToLoadIt(@TempDir Path classes) throws Exception {
		compile(classes, "Engine", DJL, "if (name.equals(\"PyTorch\")) System.load(\"" + library + "\");");
		assertThat(ChildJvm.run(WithBindings.class, classes.toString())).contains("Installed CudaPools");
	}

	/** An application may have DJL only for another engine. */
	@Test
	void javaCppIsAskedNextAndNeedsNoPresetsForCuda(@TempDir Path classes) throws Exception {
		compile(classes, "Engine", DJL, "throw new IllegalArgumentException(\"No such engine\");");
		compile(classes, "torch", JAVACPP, "System.load(\"" + library + "\");");
		assertThat(ChildJvm.run(WithBindings.class, classes.toString())).contains("Installed CudaPools");
	}

	@Test
	void theErrorSaysWhyEachBindingFailed(@TempDir Path classes) throws Exception {
		compile(classes, "Engine", DJL, "throw new IllegalArgumentException(\"No such engine\");");
		compile(classes, "torch", JAVACPP, "System.loadLibrary(\"absent\");");
		assertThat(ChildJvm.run(WithBindings.class, classes.toString())).contains("No libtorch_cuda.so is loaded",
				"Suppressed: java.lang.IllegalArgumentException: No such engine",
				"Suppressed: java.lang.UnsatisfiedLinkError: no absent");
	}

	private static void compile(Path classes, String name, String template, String body) throws Exception {
		Path source = Files.writeString(classes.resolve(name + ".java"), template.formatted(body));
		assertThat(ToolProvider.getSystemJavaCompiler()
			.run(null, null, null, "-proc:none", "-d", classes.toString(), source.toString())).isZero();
	}

	@ParameterizedTest
	@ValueSource(strings = { "return", "exit" })
	void callsAfterTheJvmHasEndedNeitherCrashNorHang(String ending) throws Exception {
		assertThat(ChildJvm.run(Child.class, ending, library)).contains("At exit: The pool cannot be reached");
	}

	static class Model implements AutoCloseable {

		private final long weights = FakeTorch.allocate(MIB, 0, 0);

		@Override
		public void close() {
			FakeTorch.free(this.weights);
		}

	}

	public static final class Restarted {

		private Restarted() {
		}

		public static CudaPools install() {
			CudaPools pools = CudaPools.create(new DriverProxy("other", SimulatedDriver.create().calls()));
			try {
				LibTorch.install(pools);
				return pools;
			}
			catch (IllegalStateException ex) {
				pools.close();
				throw ex;
			}
		}

	}

	static final class WithBindings {

		private WithBindings() {
		}

		public static void main(String[] arguments) throws Exception {
			URL[] bindings = { Path.of(arguments[0]).toUri().toURL() };
			Thread.currentThread().setContextClassLoader(new URLClassLoader(bindings));
			try (CudaPools pools = Restarted.install()) {
				System.out.println("Installed " + pools);
			}
			catch (CudaUnavailableException ex) {
				ex.printStackTrace(System.out);
			}
		}

	}

	static final class Child {

		private Child() {
		}

		public static void main(String[] arguments) {
			assertThatExceptionOfType(CudaUnavailableException.class).isThrownBy(Restarted::install)
				.withMessageContaining("No libtorch_cuda.so is loaded");
			System.load(arguments[1]);
			if (arguments[0].equals("late")) {
				FakeTorch.startOwnAllocator();
			}
			if (List.of("late", "incomplete").contains(arguments[0])) {
				assertThatIllegalStateException().isThrownBy(Restarted::install).satisfies(System.out::println);
				return;
			}
			Restarted.install();
			FakeTorch.startWorker();
			if (arguments[0].equals("exit")) {
				System.exit(0);
			}
		}

	}

}
