package io.cudapool.engine.admission;

import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.error.Internal;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.Outcome.Kind;
import org.jspecify.annotations.Nullable;

/**
 * Bytes of the pool's limit, charged to an account, for pages that a spill group is about
 * to create. Closing it gives back what was not spent.
 */
@Internal
public final class PageCredit implements AutoCloseable {

	private final Grant.Sources sources;

	private final Account account;

	private final AtomicLong left = new AtomicLong();

	PageCredit(Grant.Sources sources, Account account) {
		this.sources = sources;
		this.account = account;
	}

	/** Sets bytes aside in the heap, and returns null; or returns its refusal. */
	@Nullable Outcome add(long bytes) {
		Outcome outcome = (bytes > 0) ? this.sources.heap().setRoomAside(bytes, this.account) : null;
		if (outcome != null && outcome.kind() != Kind.MISS) {
			return outcome;
		}
		this.left.addAndGet(bytes);
		return null;
	}

	/** Takes that many bytes more, if they are free now. */
	public boolean tryAdd(long bytes) {
		Ledger ledger = this.account.ledger;
		return bytes <= ledger.room(this.account, ledger.used) && add(bytes) == null;
	}

	/** Pays for a page that was just created, which the caller refunds in the end. */
	public void spend(long size) {
		this.left.addAndGet(-size);
		this.sources.heap().settleRoom(size);
	}

	@Override
	public void close() {
		long unused = this.left.getAndSet(0);
		this.sources.heap().settleRoom(unused);
		this.sources.releases().refundRoom(unused, this.account);
	}

}
