package io.cudapool.engine.admission;

import java.util.HashMap;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.function.Predicate;

import org.jspecify.annotations.Nullable;

/**
 * One account's newcomers, in order of arrival. Those for each model's lanes are kept
 * apart, so that a model with no free lane costs one look however many wait for it.
 * <p>
 * Tickets that are too large pile up at the front. A search remembers how far they reach,
 * and starts there until it is asked for a size that one of them has.
 */
final class Line {

	final Account account;

	/** No ticket came earlier. The policy sorts by it, and so alone changes it. */
	long earliest;

	private final Map<@Nullable Lanes, Part> parts = new HashMap<>(2);

	Line(Account account) {
		this.account = account;
	}

	void add(Ticket ticket) {
		Part part = this.parts.computeIfAbsent(ticket.lanes, (key) -> new Part());
		part.tickets.put(ticket.arrival, ticket);
		if (ticket.arrival <= part.skipped) {
			part.leastSkipped = Math.min(part.leastSkipped, ticket.bytes);
		}
	}

	void remove(Ticket ticket) {
		this.parts.computeIfPresent(ticket.lanes,
				(key, part) -> (part.tickets.remove(ticket.arrival, ticket) && part.tickets.isEmpty()) ? null : part);
	}

	boolean isEmpty() {
		return this.parts.isEmpty();
	}

	/** The first ticket that lacks no lane and passes a test. */
	@Nullable Ticket first(Predicate<Ticket> test) {
		return earliest((part) -> part.tickets.values().stream().filter(test).findFirst().orElse(null));
	}

	/** The same among those that ask for no more than some bytes. */
	@Nullable Ticket first(long most, Predicate<Ticket> test) {
		return earliest((part) -> part.first(Math.max(0, most), test));
	}

	private @Nullable Ticket earliest(Function<Part, @Nullable Ticket> search) {
		Ticket first = null;
		for (Map.Entry<@Nullable Lanes, Part> part : this.parts.entrySet()) {
			if (part.getKey() == null || part.getKey().hasFree()) {
				first = earlier(first, search.apply(part.getValue()));
			}
		}
		return first;
	}

	static @Nullable Ticket earlier(@Nullable Ticket one, @Nullable Ticket other) {
		return (one == null || (other != null && other.arrival < one.arrival)) ? other : one;
	}

	private static final class Part {

		private final NavigableMap<Long, Ticket> tickets = new TreeMap<>();

		/** No ticket up to this arrival asks for less than {@link #leastSkipped}. */
		private long skipped = -1;

		private long leastSkipped = Long.MAX_VALUE;

		@Nullable Ticket first(long most, Predicate<Ticket> test) {
			if (most >= this.leastSkipped) {
				this.skipped = -1;
				this.leastSkipped = Long.MAX_VALUE;
			}
			boolean atFront = true;
			for (Ticket ticket : this.tickets.tailMap(this.skipped, false).values()) {
				atFront &= ticket.bytes > most;
				if (atFront) {
					this.skipped = ticket.arrival;
					this.leastSkipped = Math.min(this.leastSkipped, ticket.bytes);
				}
				else if (ticket.bytes <= most && test.test(ticket)) {
					return ticket;
				}
			}
			return null;
		}

	}

}
