package io.cudapool;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

import static io.cudapool.WaitingTests.assertRefused;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * Reload functions are users' code, so they may use the pool, and may never return.
 */
class SpillReloadTests {

	private static final long PAGE = 2 * MIB;

	private static final Duration TIMEOUT = Duration.ofSeconds(20);

	/** How many of the stuck functions have been called. */
	private final AtomicInteger calls = new AtomicInteger();

	private final CompletableFuture<Boolean> unstuck = new CompletableFuture<>();

	@AfterEach
	void letTheFunctionsReturn() {
		this.unstuck.complete(true);
	}

	@Test
	void whatAFailedReloadQueuedEndsBeforeTheNextBeginsEvenIfUndoingItFailed() {
		try (Rig rig = rig(2, 0); SpillGroup group = rig.pool.createSpillGroup("index")) {
			DeviceBuffer data = group.allocate(MIB);
			AtomicInteger reloads = new AtomicInteger();
			group.reloadWith(() -> {
				if (reloads.incrementAndGet() == 1) {
					data.copyFrom(new int[] { 1 });
					rig.simulator().failNext("recordEvent", 0, 999);
					throw new UncheckedIOException(new IOException("The source broke off."));
				}
			});
			assertThat(group.spill()).isTrue();

			assertThatExceptionOfType(UncheckedIOException.class).isThrownBy(() -> Rig.word(data));

			assertThat(Rig.word(data)).isZero();
		}
	}

	@Test
	void hundredsOfStuckFunctionsHoldUpNoGrantTimeoutOrMove() {
		int count = 300;
		try (Rig rig = rig(count + 1, 2)) {
			Index one = Index.spilled(rig, "one", 1);
			Index two = Index.spilled(rig, "two", 2);
			List<Index> stuck = IntStream.range(0, count).mapToObj((i) -> stuck(rig, i)).toList();
			List<CompletableFuture<Integer>> words = stuck.stream()
				.map((index) -> rig.pools.scope()
					.using(index.group)
					.callAsync((scope) -> CompletableFuture.completedFuture(index.word())))
				.toList();
			Rig.until(() -> this.calls.get() == count);
			assertThat(List.of(one.word(), two.word(), one.word())).containsExactly(1, 2, 1);
			Rig.get(rig.pool.acquireAsync(PAGE)).close();
			assertRefused(Reason.LIMIT, () -> rig.timingOut(TIMEOUT, () -> Rig.get(rig.pool.acquireAsync(2 * PAGE))));
			assertRefused(Reason.BUSY, () -> rig.timingOut(TIMEOUT, stuck.get(0)::word));
			assertThat(words).noneMatch(CompletableFuture::isDone);
			this.unstuck.complete(true);
			assertThat(words).map(Rig::get).isEqualTo(IntStream.range(0, count).boxed().toList());
		}
	}

	@Test
	void aFunctionMayUseGroupsThatAreSpilledOrDropped() {
		try (Rig rig = rig(3, 1)) {
			Index spilled = Index.spilled(rig, "spilled", 40);
			Index dropped = Index.of(rig, "dropped");
			Index sum = Index.of(rig, "sum");
			dropped.group.reloadWith(() -> dropped.write(2)).spill();
			sum.group.reloadWith(() -> sum.write(spilled.word() + dropped.word())).spill();
			assertThat(rig.pool.stats().usedBytes()).isZero();
			assertThat(sum.word()).isEqualTo(42);
		}
	}

	@Test
	void aFunctionMayUseAGroupThatItsOwnRequestBringsBack() {
		try (Rig rig = rig(2, 0)) {
			Index source = stuck(rig, 41);
			Index next = Index.of(rig, "next");
			next.group.reloadWith(() -> next.write(source.word() + 1)).spill();
			CompletableFuture<Integer> word = Rig
				.inThread(() -> rig.pools.scope().using(next.group, source.group).call((scope) -> next.word()));
			Rig.until(() -> this.calls.get() == 1 && rig.pool.stats().waiting() == 1);
			this.unstuck.complete(true);
			assertThat(Rig.get(word)).isEqualTo(42);
		}
	}

	@Test
	void aFunctionWhoseNeedCannotFitBesideItsGroupIsADeadlock() {
		try (Rig rig = rig(2, 0)) {
			Index index = Index.of(rig, "index");
			index.group.reloadWith(() -> rig.pool.acquire(2 * PAGE).close()).spill();
			assertRefused(Reason.DEADLOCK, index::word);
			assertThat(rig.pool.stats().usedBytes()).isZero();
		}
	}

	@Test
	void anInterruptEndsTheWaitsForAStuckFunctionWhichStillFillsItsGroup() {
		try (Rig rig = rig(1, 0)) {
			Index index = stuck(rig, 7);
			for (Reader reader : starterAndFollower(rig, index)) {
				Rig.get(reader.thread).interrupt();
				assertThatExceptionOfType(WaitInterruptedException.class).isThrownBy(() -> Rig.get(reader.word));
			}
			this.unstuck.complete(true);
			assertThat(index.word()).isEqualTo(7);
			assertThat(this.calls).hasValue(1);
			assertThat(index.group.spill()).as("nobody holds it").isTrue();
		}
	}

	@Test
	void aShutdownEndsTheWaitsForAStuckFunctionAndFreesItsGroup() {
		try (Rig rig = rig(1, 0)) {
			List<Reader> readers = starterAndFollower(rig, stuck(rig, 7));
			rig.pools.close();
			for (Reader reader : readers) {
				assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> Rig.get(reader.word));
			}
			assertThat(rig.simulator().allocatedBytes(0)).isZero();
		}
	}

	/** The request that calls a stuck function, and one that then waits for it. */
	private List<Reader> starterAndFollower(Rig rig, Index index) {
		Reader starter = new Reader(index);
		Rig.until(() -> this.calls.get() == 1);
		Reader follower = new Reader(index);
		Rig.until(() -> rig.pool.stats().waiting() == 1);
		return List.of(starter, follower);
	}

	/** A dropped group, whose function writes a word once it is let go on. */
	private Index stuck(Rig rig, int word) {
		Index index = Index.of(rig, "stuck-" + word);
		assertThat(index.group.reloadWith(() -> {
			this.calls.incrementAndGet();
			Rig.get(this.unstuck);
			index.write(word);
		}).spill()).isTrue();
		return index;
	}

	private static Rig rig(int pages, int hostPages) {
		return new Rig(SimulatedDriver.create(), Rig.limited(pages * PAGE).withAcquireTimeout(TIMEOUT),
				(shared) -> shared.spillLimit(MemorySize.ofBytes(hostPages * PAGE)));
	}

	/** A group of one page. */
	private record Index(SpillGroup group, DeviceBuffer data) {

		static Index of(Rig rig, String name) {
			SpillGroup group = rig.pool.createSpillGroup(name);
			return new Index(group, group.allocate(4));
		}

		static Index spilled(Rig rig, String name, int word) {
			Index index = of(rig, name);
			index.write(word);
			assertThat(index.group.spill()).isTrue();
			return index;
		}

		void write(int word) {
			this.data.copyFrom(new int[] { word });
		}

		int word() {
			return Rig.word(this.data);
		}

	}

	/** Reads a group on a thread of its own. */
	private static final class Reader {

		private final CompletableFuture<Thread> thread = new CompletableFuture<>();

		private final CompletableFuture<Integer> word;

		Reader(Index index) {
			this.word = Rig.inThread(() -> {
				this.thread.complete(Thread.currentThread());
				return index.word();
			});
		}

	}

}
