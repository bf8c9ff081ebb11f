package io.cudapool.guest;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Random;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;

import io.cudapool.AllocatorType;
import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * The pool's rules, for blocks that pass through the bridge's front cache.
 */
@Tag("guests")
class FrontCacheRuleTests {

	private final SimulatedDriver simulator = SimulatedDriver.builder().devices(2).build();

	private final CudaPools pools = CudaPools.builder(new DriverProxy("other", this.simulator.calls())).build();

	@BeforeAll
	static void load() throws Exception {
		FakeTorch.load();
	}

	@AfterEach
	void stop() {
		this.pools.close();
		assertThat(this.simulator.violations()).isEmpty();
	}

	private DevicePool start(int device, PoolSettings settings) {
		DevicePool pool = this.pools.addDevice(device, settings);
		LibTorch.install(this.pools);
		FakeTorch.free(FakeTorch.allocate(256, device, 0));
		pool.emptyCache();
		return pool;
	}

	@Test
	void aTensorThatWasFreedByAddressDoesNotGetTwoOwners() {
		DevicePool pool = start(0, Rig.limited(16 * MIB));
		long tensor = FakeTorch.allocate(MIB, 0, 0);
		assertThat(pool.free(tensor)).isFalse();
		FakeTorch.free(tensor);
		long next = FakeTorch.allocate(MIB, 0, 0);
		try (DeviceBuffer buffer = pool.allocate(MIB)) {
			assertThat(buffer.address()).isNotEqualTo(next);
		}
	}

	@ParameterizedTest
	@EnumSource(value = AllocatorType.class, names = { "PAGED", "SEGMENTED", "DRIVER" })
	void operationsAmidItsWorkLoseNothing(AllocatorType type) {
		PoolSettings settings = Rig.limited(256 * MIB).withAllocator(type);
		List<DevicePool> both = List.of(start(0, settings), start(1, settings));
		NavigableMap<Long, Long> live = new TreeMap<>();
		List<CompletableFuture<Boolean>> workers = new ArrayList<>();
		for (int seed = 0; seed < 3; seed++) {
			Random random = new Random(seed);
			DevicePool pool = both.get(seed / 2);
			workers.add(Rig.inThread(() -> work(pool, random, live)));
		}
		Random random = new Random(9);
		while (!workers.stream().allMatch(CompletableFuture::isDone)) {
			operate(both.get(random.nextInt(2)), random, live);
		}
		workers.forEach(Rig::get);
		for (DevicePool pool : both) {
			Rig.until(() -> pool.stats().usedBytes() == 0);
			Rig.assertConsistent(pool);
			pool.setLimit(MemorySize.of("256MiB"));
			pool.allocate(256 * MIB).close();
			pool.emptyCache();
			assertThat(this.simulator.allocatedBytes(pool.id())).isZero();
		}
	}

	private void operate(DevicePool pool, Random random, NavigableMap<Long, Long> live) {
		switch (random.nextInt(9)) {
			case 0 -> {
				pool.drain();
				pool.resume();
			}
			case 1 -> pool.setLimit(MemorySize.of(random.nextBoolean() ? "32MiB" : "256MiB"));
			case 2 -> pool.setTenant("batch", MemorySize.ZERO, MemorySize.of("8MiB"));
			case 3 -> pool.blocks();
			case 4 -> pool.emptyCache();
			case 5 ->
				pool.acquireAsync(pool.defaultStream(), 30 * MIB, Duration.ofMillis(5)).handle((buffer, failure) -> {
					if (buffer != null) {
						buffer.close();
					}
					return true;
				}).join();
			case 6 -> this.simulator.step(random.nextLong(), 50);
			default -> pool.tryAllocate(2 * MIB).ifPresent((buffer) -> {
				claim(live, buffer.address(), 2 * MIB);
				buffer.slice(0, 256).zero();
				release(live, buffer.address());
				buffer.close();
			});
		}
		LockSupport.parkNanos(300_000);
	}

	private static boolean work(DevicePool pool, Random random, NavigableMap<Long, Long> live) {
		long[] streams = { 0, Internals.engine(pool).lifecycle.context.call(DriverCalls::createStream),
				Internals.engine(pool).lifecycle.context.call(DriverCalls::createStream) };
		List<Long> held = new ArrayList<>();
		for (int round = 0; round < 6000; round++) {
			long stream = streams[random.nextInt(3)];
			long bytes = new long[] { 100, 4096, 300_000, 2 * MIB, 3 * MIB + 1 }[random.nextInt(5)];
			try {
				long address = FakeTorch.allocate(bytes, pool.id(), stream);
				claim(live, address, bytes);
				held.add(address);
				Internals.engine(pool).lifecycle.context.run((calls) -> calls.fill(address, (byte) 1, 64, stream));
				if (random.nextInt(20) == 0) {
					FakeTorch.recordStream(address, streams[1]);
				}
			}
			catch (RuntimeException ex) {
				assertThat(ex.getMessage()).containsAnyOf("draining", "CUDA out of memory");
			}
			while (held.size() > ((round < 5999) ? random.nextInt(8) : 0)) {
				long address = held.remove(random.nextInt(held.size()));
				release(live, address);
				FakeTorch.free(address);
			}
		}
		return true;
	}

	private static void claim(NavigableMap<Long, Long> live, long address, long bytes) {
		synchronized (live) {
			Map.Entry<Long, Long> below = live.floorEntry(address + bytes - 1);
			assertThat((below != null) ? below.getValue() : 0).isLessThanOrEqualTo(address);
			live.put(address, address + bytes);
		}
	}

	private static void release(NavigableMap<Long, Long> live, long address) {
		synchronized (live) {
			live.remove(address);
		}
	}

}
