package io.cudapool.engine.admission;

import java.util.Collection;
import java.util.Set;
import java.util.function.Consumer;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Moves idle spill groups off the card when the admission asks. It decides no turns.
 */
@Internal
public interface Evictor {

	/** Whether there is no group, and none on its way out. */
	boolean isEmpty();

	/** The bytes that are being moved off. Takes no lock. */
	long leavingBytes();

	/** Starts to make up all of a shortfall, or else does nothing. Never blocks. */
	Answer evict(Shortfall shortfall, Consumer<Throwable> onFailure);

	/**
	 * Words for the idle groups that would have made up a shortfall if the host had room
	 * for them; or null.
	 */
	@Nullable String describeStranded(Shortfall shortfall);

	/**
	 * What must leave for one request.
	 *
	 * @param asking the accounts whose groups may leave within their guarantees too
	 * @param ofOwn what must leave of each account that its own limit holds up
	 * @param spared the groups that are wanted on the card
	 */
	record Shortfall(Set<Account> asking, ByAccount ofOwn, long inAll, Collection<Spillable> spared) {
	}

	enum Answer {

		/** Enough is leaving, or will once its queued work has ended. */
		COMING,
		/** It would take groups that are in use. */
		IN_USE, NONE

	}

}
