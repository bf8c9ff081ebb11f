package io.cudapool.engine.admission;

import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import org.jspecify.annotations.Nullable;

/** A spill group, as the admission sees it. */
@Internal
public interface Spillable {

	Account account();

	long size();

	/** Its size, less the bytes that count as long-lived. */
	long heldBytes();

	default Holding holding() {
		return new Holding(this, account(), this::heldBytes, false, null);
	}

	/** What must be paid for before it can be on the card. */
	long missingBytes();

	Place place();

	default boolean isAway() {
		return place() == Place.AWAY;
	}

	default boolean isMoving() {
		Place now = place();
		return now == Place.LEAVING || now == Place.RETURNING;
	}

	boolean isReloadedBy(Thread thread);

	boolean isClosed();

	/** Those that are told, with no lock held, when it has moved or closed. */
	Set<Runnable> wanters();

	/** Keeps it from leaving until {@link #release}. Returns false if it is moving. */
	boolean hold(Use use, Thread asker);

	/** Ends a hold. It still stays until that work has ended. */
	void release(@Nullable Fence work);

	/**
	 * Starts to bring back a held group that is away, and closes the credit in the end.
	 * @param waiting what stays in use until then, for a reload function's own requests
	 */
	CompletableFuture<?> restore(PageCredit credit, Supplier<List<Holding>> waiting);

	enum Place {

		RESIDENT, LEAVING, AWAY, RETURNING

	}

	/** Why a group is held, which decides how soon it leaves again. */
	enum Use {

		SCOPE, WORK, FILLING

	}

}
