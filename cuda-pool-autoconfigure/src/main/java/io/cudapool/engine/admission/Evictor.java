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

	/**
	 * What idle groups can do about a shortfall.
	 *
	 * @param isComing enough is leaving, or will once its queued work has ended
	 * @param needsGroupsInUse it would take groups that are in use
	 * @param stuckBytes the idle groups that the host has no room for beside the others
	 */
	record Answer(boolean isComing, boolean needsGroupsInUse, long stuckBytes) {

		public static final Answer COMING = new Answer(true, false, 0);

	}

}
