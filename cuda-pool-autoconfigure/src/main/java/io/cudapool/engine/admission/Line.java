package io.cudapool.engine.admission;

import java.util.HashMap;
import java.util.Map;
import java.util.function.Predicate;

import io.cudapool.engine.admission.Ticket.Rank;
import org.jspecify.annotations.Nullable;

/**
 * One account's tickets. Those for each model's lanes are kept apart, so that a model
 * with no free lane costs one look however many wait for it.
 */

final class Line {

	final Account account;

	/** No ticket came earlier. The policy sorts by it, and so alone changes it. */
	long earliest;

	private final Map<Key, TicketQueue> queues = new HashMap<>(2);

	Line(Account account) {
		this.account = account;
	}

	void add(Ticket ticket) {
		this.queues.computeIfAbsent(new Key(ticket.rank, ticket.lanes), (key) -> new TicketQueue()).add(ticket);
	}

	void remove(Ticket ticket) {
		this.queues.computeIfPresent(new Key(ticket.rank, ticket.lanes),
				(key, queue) -> queue.remove(ticket) ? null : queue);
	}

	boolean isEmpty() {
		return this.queues.isEmpty();
	}

	/** As {@link TicketQueue#first}, among the tickets that lack no lane. */
	@Nullable Ticket first(Rank rank, long size, long last, Predicate<Ticket> test) {
		Ticket first = null;
		for (Map.Entry<Key, TicketQueue> queue : this.queues.entrySet()) {
			Key key = queue.getKey();
			if (key.rank == rank && (key.lanes == null || key.lanes.hasFree())) {
				first = earlier(first, queue.getValue().first(size, last, test));
			}
		}
		return first;
	}

	@Nullable Ticket first(Rank rank) {
		return first(rank, Long.MAX_VALUE, Long.MAX_VALUE, (any) -> true);
	}

	/** Whether it has a ticket that need not wait for other accounts' earlier ones. */
	boolean mayOvertake() {
		long unused = this.account.guaranteed - this.account.used;
		return first(Rank.HOLDER) != null || first(Rank.UNQUEUED) != null
				|| (unused > 0 && first(Rank.NEWCOMER, unused, Long.MAX_VALUE, (any) -> true) != null);
	}

	static @Nullable Ticket earlier(@Nullable Ticket one, @Nullable Ticket other) {
		return (one == null || (other != null && other.arrival < one.arrival)) ? other : one;
	}

	private record Key(Rank rank, @Nullable Lanes lanes) {
	}

}
