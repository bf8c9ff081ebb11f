package io.cudapool.engine;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.function.Supplier;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Errand;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Refusals;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.Tenants;
import io.cudapool.engine.admission.Waiting;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Supply;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.PagedPlacement;
import org.jspecify.annotations.Nullable;

/**
 * Gives one device's spill groups their way to its queue and its heap.
 */
final class GroupSupply implements Supply {

	private final Heap heap;

	private final DeviceStream stream;

	private final Blocks blocks;

	private final Allocations allocations;

	private final Waiting waiting;

	private final Tenants tenants;

	private final Supplier<List<Holding>> holdings;

	private final Duration timeout;

	private final Runnable onIdle;

	GroupSupply(Heap heap, DeviceStream stream, Blocks blocks, Allocations allocations, Waiting waiting,
			Tenants tenants, Supplier<List<Holding>> holdings, Duration timeout, Runnable onIdle) {
		this.heap = heap;
		this.stream = stream;
		this.blocks = blocks;
		this.allocations = allocations;
		this.waiting = waiting;
		this.tenants = tenants;
		this.holdings = holdings;
		this.timeout = timeout;
		this.onIdle = onIdle;
	}

	@Override
	@Internal
	public boolean isPaged() {
		return this.heap.placement() instanceof PagedPlacement;
	}

	@Override
	public boolean isZeroing() {
		return this.blocks.isZeroing();
	}

	@Override
	public Duration timeout() {
		return this.timeout;
	}

	@Override
	public List<Holding> holdingsOfThisThread() {
		return this.holdings.get();
	}

	@Override
	public Errand startErrand(BooleanSupplier isMoot) {
		return this.waiting.startErrand(isMoot);
	}

	@Override
	public Request room(long bytes, Account account, List<Holding> held) {

		return new Request(this.stream, bytes, account, held, true, null);
	}

	@Override
	public void requirePossible(Request request) {
		this.allocations.check(request, true);
	}

	@Override
	public Refusals refusals() {
		return this.allocations.refusals;
	}

	@Override
	public void requireWithinLimit(long bytes) {
		if (bytes > this.heap.capacity()) {
			requirePossible(room(bytes, this.tenants.anonymous, List.of()));
		}
	}

	@Override
	public CompletableFuture<Span> enqueue(Request request, long timeoutNanos) {
		return this.waiting.enqueue(request, timeoutNanos, Function.identity());
	}

	@Override
	public @Nullable Span tryAcquire(Request request) {
		return this.waiting.isOccupied() ? null : this.blocks.attempt(request).span();
	}

	@Override
	public Span acquire(Request request) {
		long start = System.nanoTime();
		Span span = tryAcquire(request);
		return (span != null) ? span : this.waiting.await(request, start, Background.nanos(this.timeout));
	}

	@Override
	public void groupIsIdle() {
		this.onIdle.run();
	}

	@Override
	public void countLongLived(Account account, long bytes) {
		this.heap.locked(() -> {
			this.tenants.countLongLived(account, bytes);
			return true;
		});
	}

	@Override
	public void emptyCache() {
		this.heap.trim(0, false);
	}

}
