package io.cudapool;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.function.Supplier;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.support.Allocator;
import io.cudapool.support.DriverProxy;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

/**
 * Fails each driver call of a workload in turn, before it reaches the driver, and holds
 * the stats against the free memory that the driver reports.
 */
class FailedCallTests {

	private static final int OUT_OF_MEMORY = 2;

	private static final int UNKNOWN_ERROR = 999;

	@OnBothDrivers
	void failingEachDriverCallInTurnLeaksNothing(CudaDriver driver, Allocator allocator) {
		failEachCall(driver, allocator, 64 * MIB, (run) -> run.exercise(50 * MIB));
	}

	@OnBothDrivers
	void norDoesItWithLargePages(CudaDriver driver) {
		failEachCall(driver, Allocator.PAGED, 320 * MIB, (run) -> run.exercise(266 * MIB));
	}

	@OnBothDrivers
	void norDoesItLoseASpillGroupsBytes(CudaDriver driver) {
		failEachCall(driver, Allocator.PAGED, 4 * MIB, Run::exerciseGroups);
	}

	private static void failEachCall(CudaDriver driver, Allocator allocator, long limit, Consumer<Run> workload) {
		// Keeps the context, and what the driver sets up on first use, for all the runs.
		try (Rig outer = Rig.of(driver, allocator, 64 * MIB).warmUp()) {
			int calls = new Run(outer, allocator, limit, new Fault(0, 0)).run(workload);
			assertThat(calls).isGreaterThan(50);
			long free = freeMemory(outer);
			for (int code : new int[] { UNKNOWN_ERROR, OUT_OF_MEMORY }) {
				for (int nth = 1; nth <= calls; nth++) {
					Fault fault = new Fault(nth, code);
					try {
						new Run(outer, allocator, limit, fault).run(workload);
						assertThat(freeMemory(outer)).isCloseTo(free, within(slack(outer)));
					}
					catch (AssertionError | RuntimeException ex) {
						throw new AssertionError("With call " + nth + ", " + fault.failed + ", failing with " + code,
								ex);
					}
				}
			}
		}
	}

	private static long freeMemory(Rig rig) {
		return rig.pool.withContext(rig.driver.calls()::freeMemory);
	}

	/** A real driver takes a little device memory of its own for streams and mappings. */
	private static long slack(Rig rig) {
		return rig.isSimulated() ? 0 : 4 * MIB;
	}

	/** Counts the calls while it is armed, and fails one of them. */
	private static final class Fault implements Predicate<String> {

		/** No caller could recover from a failure to undo a thread's binding. */
		private static final Set<String> SPARED = Set.of("currentContext", "setCurrentContext", "exchangeCaptureMode",
				"runsUnattended");

		private final int nth;

		private final int code;

		private volatile boolean armed;

		private int calls;

		private String failed = "none";

		Fault(int nth, int code) {
			this.nth = nth;
			this.code = code;
		}

		@Override
		public synchronized boolean test(String call) {
			if (this.armed && !SPARED.contains(call) && ++this.calls == this.nth) {
				this.failed = call;
				throw new CudaDriverException(call, this.code, "injected fault");
			}
			return true;
		}

	}

	/** The workload in a new pool. It goes on after each step that fails. */
	private static final class Run {

		private final Rig outer;

		private final Fault fault;

		private final long foreignStream;

		private final long freeAtStart;

		private final int eventsAtStart;

		private final long pinnedAtStart;

		private final Rig rig;

		Run(Rig outer, Allocator allocator, long limit, Fault fault) {
			this.outer = outer;
			this.fault = fault;
			this.foreignStream = outer.pool.withContext(outer.driver.calls()::createStream);
			this.freeAtStart = freeMemory(outer);
			this.eventsAtStart = outer.isSimulated() ? outer.simulator().liveEvents() : 0;
			this.pinnedAtStart = outer.isSimulated() ? outer.simulator().pinnedBytes() : 0;
			this.rig = Rig.of(DriverProxy.filtering(outer.driver, fault), allocator, limit);
		}

		/** Answers how many driver calls it made. */
		int run(Consumer<Run> workload) {
			try (this.rig) {
				this.fault.armed = true;
				workload.accept(this);
				this.fault.armed = false;
				assertThat(this.rig.pool.stats().usedBytes() + this.rig.pools.pinned().stats().usedBytes()).isZero();
				this.rig.pool.emptyCache();
				assertBooksMatch();
				assertThat(this.rig.pool.stats().reservedBytes()).isZero();
			}
			this.outer.pool.withContext(() -> {
				this.outer.driver.calls().destroyStream(this.foreignStream);
				return null;
			});
			if (this.outer.driver instanceof SimulatedDriver simulator) {
				assertThat(simulator.violations()).isEmpty();
				assertThat(simulator.liveEvents()).isEqualTo(this.eventsAtStart);
				assertThat(simulator.pinnedBytes()).isEqualTo(this.pinnedAtStart);
				assertThat(simulator.managedBytes()).isZero();
			}
			return this.fault.calls;
		}

		private void exercise(long largest) {
			DevicePool pool = this.rig.pool;
			List<DeviceBuffer> open = new ArrayList<>();
			CudaStream own = step(pool::createStream);
			CudaStream borrowed = step(() -> pool.borrowStream(this.foreignStream));
			CudaStream[] streams = { own, borrowed, pool.defaultStream() };
			for (CudaStream stream : streams) {
				for (long size : new long[] { 6 * MIB, 1000, largest }) {
					DeviceBuffer buffer = (stream != null) ? step(() -> pool.allocate(stream, size)) : null;
					if (buffer != null) {
						step(() -> buffer.slice(0, 1000).zero().useOn((own != null) ? own : stream));
						if (size == 1000) {
							open.add(buffer);
						}
						else {
							close(buffer);
						}
					}
				}
				step(() -> pool.trim(48 * MIB));
			}
			step(() -> this.rig.pools.scope()
				.reserve(MIB)
				.call((scope) -> scope.upload(new byte[70_000]).toByteArray()));
			open.forEach(this::close);
			close(own);
			close(borrowed);
		}

		/**
		 * Groups leave on demand and for a waiter, and come back for a scope and a copy.
		 */
		private void exerciseGroups() {
			DevicePool pool = this.rig.pool;
			List<SpillGroup> groups = List.of(pool.createSpillGroup("changing"), pool.createSpillGroup("unchanging"));
			Map<DeviceBuffer, Integer> words = new LinkedHashMap<>();
			for (SpillGroup group : groups) {
				int word = 7 + words.size();
				step(() -> words.put(group.allocate(4).copyFrom(new int[] { word }), word));
			}
			step(groups.get(1).markUnchanging()::spill);
			close(step(() -> pool.acquire(4 * MIB)));
			step(() -> this.rig.pools.scope().using(groups.get(0)).reserve(MIB).call((scope) -> true));
			words.forEach((buffer, word) -> step(() -> assertThat(Rig.word(buffer)).isEqualTo(word)));
			step(groups.get(1)::spill);
			this.fault.armed = false;
			words.forEach((buffer, word) -> assertThat(Rig.word(buffer)).isEqualTo(word));
			this.fault.armed = true;
			groups.forEach(this::close);
			Rig.until(() -> pool.engine().groups.evictions.isEmpty() && pool.stats().usedBytes() == 0);
			assertThat(this.rig.pools.engine().spilled.usedBytes()).isZero();
		}

		private void close(AutoCloseable closeable) {
			step(() -> {
				if (closeable instanceof DeviceBuffer buffer) {
					buffer.close();
					assertThat(buffer.isClosed()).isTrue();
				}
				else if (closeable instanceof CudaStream stream) {
					stream.close();
				}
				else if (closeable instanceof SpillGroup group) {
					group.close();
				}
				return null;
			});
		}

		private <T> T step(Supplier<T> action) {
			try {
				return action.get();
			}
			catch (CudaPoolException ex) {
				return null;
			}
			finally {
				assertBooksMatch();
			}
		}

		private void assertBooksMatch() {
			if (this.rig.pool.engine().groups.evictions.isEmpty()) {
				assertThat(unaccountedBytes()).isLessThanOrEqualTo(slack(this.outer));
			}
			else {
				// Groups move, and are freed, on other threads.
				Rig.until(() -> unaccountedBytes() <= slack(this.outer));
			}
		}

		private long unaccountedBytes() {
			return Math.abs(this.rig.pool.stats().reservedBytes() - (this.freeAtStart - freeMemory(this.outer)));
		}

	}

}
