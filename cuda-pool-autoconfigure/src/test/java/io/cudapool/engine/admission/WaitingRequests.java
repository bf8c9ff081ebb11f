package io.cudapool.engine.admission;

import java.util.List;

/**
 * Lets a test see which requests wait, also those that are in no queue.
 */
public final class WaitingRequests {

	private WaitingRequests() {
	}

	/** One object for each request that has had its first try and has no outcome. */
	public static List<?> of(Waiters waiters) {
		return waiters.all.stream().filter((ticket) -> ticket.tried && !ticket.hasLeft()).toList();
	}

}
