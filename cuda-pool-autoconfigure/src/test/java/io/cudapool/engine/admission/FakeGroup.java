package io.cudapool.engine.admission;

import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

import io.cudapool.order.Fence;

/** A spill group that a test moves by setting its place. */
class FakeGroup implements Spillable {

	Place place = Place.AWAY;

	private final Account account;

	private final long size;

	FakeGroup(Account account, long size) {
		this.account = account;
		this.size = size;
	}

	@Override
	public Account account() {
		return this.account;
	}

	@Override
	public long size() {
		return this.size;
	}

	@Override
	public long heldBytes() {
		return this.size;
	}

	@Override
	public long missingBytes() {
		return (isAway() || this.place == Place.LEAVING) ? this.size : 0;
	}

	@Override
	public Place place() {
		return this.place;
	}

	@Override
	public boolean isReloadedBy(Thread thread) {
		return false;
	}

	@Override
	public boolean isClosed() {
		throw onlyLooks();
	}

	@Override
	public Set<Runnable> wanters() {
		throw onlyLooks();
	}

	@Override
	public boolean hold(Use use, Thread asker) {
		throw onlyLooks();
	}

	@Override
	public void release(Fence work) {
		throw onlyLooks();
	}

	@Override
	public CompletableFuture<?> restore(PageCredit credit, Supplier<List<Holding>> waiting) {
		throw onlyLooks();
	}

	private static AssertionError onlyLooks() {
		return new AssertionError("The policy and the search for deadlocks may only look at a group.");
	}

}
