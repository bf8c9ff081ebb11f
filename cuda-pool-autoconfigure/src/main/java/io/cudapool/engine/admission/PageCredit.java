package io.cudapool.engine.admission;

import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.engine.memory.Releases;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Outcome.Kind;

/**
 * Bytes of the pool's limit, charged to an account, for pages that a spill group is about
 * to create. Closing it gives back what was not spent.
 */
@Internal
public final class PageCredit implements AutoCloseable {

	private final Heap heap;

	private final Releases releases;

	private final Account account;

	private final AtomicLong left;

	/** The caller has set the bytes aside in the heap. */
	PageCredit(Heap heap, Releases releases, Account account, long bytes) {
		this.heap = heap;
		this.releases = releases;
		this.account = account;

		this.left = new AtomicLong(bytes);
	}

	/** Takes that many bytes more, if they are free now. */
	public boolean tryAdd(long bytes) {
		Ledger ledger = this.account.ledger;
		boolean added = bytes <= ledger.room(this.account, ledger.used)
				&& this.heap.setRoomAside(bytes, this.account).kind() == Kind.MISS;
		this.left.addAndGet(added ? bytes : 0);
		return added;
	}

	/** Pays for a page that was just created, which the caller refunds in the end. */
	public void spend(long size) {
		this.left.addAndGet(-size);
		this.heap.settleRoom(size);
	}

	@Override
	public void close() {
		long unused = this.left.getAndSet(0);
		this.heap.settleRoom(unused);
		this.releases.refundRoom(unused, this.account);
	}

}
