package io.cudapool.heap;

import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.heap.StreamCache.Closing;
import io.cudapool.order.Events;
import io.cudapool.order.Timeline;
import org.jetbrains.lincheck.Lincheck;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

/**
 * Lincheck explores the interleavings of the hand-made locks and of the protocols on top
 * of them. Plain checks stand in for AssertJ, which would be explored too.
 */
class InterleavingTests {

	private static final int INTERLEAVINGS = Integer.getInteger("lincheck.interleavings", 100);

	/**
	 * Falls in the first set of a cache. Lincheck takes a long scan of the others for a
	 * hang.
	 */
	private static final long SIZE = 9472;

	private final Timeline timeline = idleTimeline();

	@Test
	void theHeapLockExcludesAndIsReentrant() {
		explore(() -> {
			HeapLock lock = new HeapLock();
			int[] count = { 0 };
			Runnable increment = () -> {
				lock.lock();
				lock.lock();
				int seen = count[0];
				lock.unlock();
				count[0] = seen + 1;
				lock.unlock();
			};
			together(increment, increment);
			check(count[0] == 2);
		});
	}

	@Test
	void theExplorerFindsARaceWhenThereIsOne() {
		assertThatThrownBy(() -> explore(() -> {
			int[] count = { 0 };
			together(() -> count[0]++, () -> count[0]++);
			check(count[0] == 2);
		})).hasMessageContaining("The invariant does not hold");
	}

	@Test
	void twoClosesAndAPinDisposeOfABlockExactlyOnce() {
		explore(() -> {
			StreamCache cache = new StreamCache(this.timeline, this, false);
			Block block = Block.foreign(cache, 256, SIZE, this);
			long generation = block.generation();
			AtomicInteger disposals = new AtomicInteger();
			AtomicInteger usesAfterDisposal = new AtomicInteger();
			Runnable close = () -> disposals.addAndGet((cache.close(block, generation) == Closing.DISPOSE) ? 1 : 0);
			together(close, close, () -> {
				if (cache.retain(block, generation)) {
					usesAfterDisposal.addAndGet(disposals.get());
					disposals.addAndGet(cache.relinquish(block) ? 1 : 0);
				}
			});
			check(disposals.get() == 1 && usesAfterDisposal.get() == 0);
		});
	}

	@Test
	void aCachedBlockGoesToOneOfAHitAndADrainAndAStaleCloseHarmsNeither() {
		explore(() -> {
			Fixture pool = new Fixture(this.timeline);
			Block block = pool.take(pool.first);
			long stale = block.generation();
			pool.close(block, stale);
			Block[] taken = new Block[2];
			together(() -> taken[0] = pool.take(pool.first), () -> taken[1] = pool.take(pool.second),
					() -> pool.first.close(block, stale));
			check((taken[0] == null) != (taken[1] == null));
			check(((taken[0] != null) ? taken[0] : taken[1]).isHeld() && pool.heap.used() == SIZE);
		});
	}

	@Test
	void aCloseEitherIsSeenByAWaiterOrSeesTheWaiter() {
		explore(() -> {
			Fixture pool = new Fixture(this.timeline);
			Block block = pool.take(pool.first);
			long generation = block.generation();
			boolean[] reachedTheHeap = { false };
			Block[] taken = { null };
			together(() -> reachedTheHeap[0] = pool.close(block, generation), () -> {
				pool.heap.suspendCaching(Reach.ALL);
				taken[0] = pool.take(pool.second);
			});
			check(taken[0] != null || reachedTheHeap[0]);
		});
	}

	private static void explore(Runnable scenario) {
		Lincheck.runConcurrentTest(INTERLEAVINGS, scenario);
	}

	private static void check(boolean invariant) {
		if (!invariant) {
			throw new IllegalStateException("The invariant does not hold");
		}
	}

	private static void together(Runnable... tasks) {
		Thread[] threads = new Thread[tasks.length];
		for (int i = 0; i < tasks.length; i++) {
			threads[i] = new Thread(tasks[i]);
			threads[i].start();
		}
		for (Thread thread : threads) {
			try {
				thread.join();
			}
			catch (InterruptedException ex) {
				throw new IllegalStateException(ex);
			}
		}
	}

	private static Timeline idleTimeline() {
		DriverCalls calls = SimulatedDriver.create().calls();
		return Timeline.host(new Events(new DeviceContext(calls, calls.devices().get(0), 0, (error) -> {
		})));
	}

	/** A heap with room for one block, and two caches. */
	private static final class Fixture {

		private final AtomicLong addresses = new AtomicLong(1 << 20);

		private final Heap heap = new Heap(new SegmentedPlacement(this.addresses::getAndAdd, this.addresses::set),
				SIZE);

		private final StreamCache first;

		private final StreamCache second;

		Fixture(Timeline timeline) {
			this.first = new StreamCache(timeline, this, true);
			this.second = new StreamCache(timeline, this, true);
			this.heap.attach(this.first);
			this.heap.attach(this.second);
		}

		Block take(StreamCache cache) {
			Block block = cache.take(SIZE, SIZE, null);
			return (block != null) ? block : this.heap.take(cache, SIZE, SIZE, null).block();
		}

		/** Answers whether the block went to the heap, as opposed to the cache. */
		boolean close(Block block, long generation) {
			boolean dispose = this.first.close(block, generation) == Closing.DISPOSE;
			if (dispose) {
				this.heap.give(block, 0, null);
			}
			return dispose;
		}

	}

}
