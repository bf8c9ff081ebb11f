package io.cudapool.engine.admission;

import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;

import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.stream.StreamGuard;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.heap.Outcome;
import io.cudapool.heap.Outcome.Kind;
import org.jspecify.annotations.Nullable;

/**
 * Takes all of one ticket's need, or none of it. It never waits, and is called under the
 * admission's lock.
 */
@Internal
public final class Granter {

	private final Lifecycle device;

	private final Heap heap;

	private final Releases releases;

	private final Ledger ledger;

	private final Function<Request, Attempt> blocks;

	/** {@code blocks} tries for one block without blocking. */
	public Granter(Lifecycle device, Heap heap, Releases releases, Tenants tenants, Function<Request, Attempt> blocks) {
		this.device = device;
		this.heap = heap;
		this.releases = releases;
		this.ledger = tenants.ledger;
		this.blocks = blocks;
	}

	/**
	 * Fills a grant, and starts the restores that it has paid for.
	 * @param restores given each of those
	 * @return null, or the refusal, after which the caller discards the grant
	 */
	@Nullable Outcome take(Ticket ticket, Grant grant, Collection<CompletableFuture<?>> restores) {
		Need need = ticket.need;
		Map<Spillable, PageCredit> paid = new LinkedHashMap<>();
		try {
			for (Spillable group : need.groups) {
				if (group.isAway()) {
					Outcome refusal = setAside(group.account(), group.missingBytes(),
							(credit) -> paid.put(group, credit));
					if (refusal != null) {
						return refusal;
					}
				}
			}
			Outcome refusal = switch (need.kind) {
				case BLOCK -> takeBlock(ticket, grant, Objects.requireNonNull(need.block));
				case PAGES -> setAside(need.account, need.bytes, (credit) -> grant.pages = credit);
				case CREDIT -> this.heap.locked(() -> promise(grant));
			};
			if (refusal != null) {
				return refusal;
			}
			// Last, since a hold counts as a use, and its end starts another pass.
			for (Spillable group : need.groups) {
				boolean held = group.hold(need.use, ticket.asker) && grant.held.add(group);
				if (!held || (group.isAway() && !paid.containsKey(group))) {
					// It has just moved, which the policy sees by now.
					return new Outcome(Kind.QUOTA, null, null);
				}
			}
			for (Spillable group : List.copyOf(paid.keySet())) {
				restores.add(group.restore(Objects.requireNonNull(paid.get(group)),
						() -> grant.holdings(() -> Math.max(need.bytes, grant.promised))));
				paid.remove(group);
			}
			return null;
		}
		finally {
			paid.values().forEach(PageCredit::close);
		}
	}

	private @Nullable Outcome setAside(Account account, long bytes, Consumer<PageCredit> taker) {
		PageCredit credit = new PageCredit(this.heap, this.releases, account, bytes);
		Outcome outcome = (bytes > 0) ? this.heap.setRoomAside(bytes, account) : null;
		if (outcome != null && outcome.kind() != Kind.MISS) {
			this.device.requireSound();
			return outcome;
		}
		taker.accept(credit);
		return null;
	}

	private @Nullable Outcome takeBlock(Ticket ticket, Grant grant, Request request) {
		StreamGuard guard = ticket.guard();
		if (guard == null) {
			return attempt(grant, request);
		}
		return guard.<@Nullable Outcome>guarded(() -> {
			// Its owner has had the stream to itself since the request was checked.
			if (ticket.hasLeft() || guard.isReturned()) {
				throw request.stream().closed();
			}
			guard.requireUsable();
			Outcome refusal = attempt(grant, request);
			if (refusal == null) {
				// The memory may have to go back after the stream is gone.
				this.releases.cover(grant.block());
			}
			return refusal;
		});
	}

	private @Nullable Outcome attempt(Grant grant, Request request) {
		Attempt attempt = this.blocks.apply(request);
		grant.block = attempt.span();
		return (attempt.span() != null) ? null : attempt.outcome();
	}

	private @Nullable Outcome promise(Grant grant) {
		Need need = grant.need;
		long room = Math.max(0, this.ledger.room(need.account, this.ledger.used));
		if (need.bytes > room) {
			return new Outcome(Kind.QUOTA, null, null);
		}
		grant.promised = Math.min(need.expected, room);
		grant.hasCredit = true;
		Objects.requireNonNull(need.credit).promise(grant.promised, 1);
		return null;
	}

	/**
	 * Takes back up to that many of a grant's promised bytes.
	 * @param last whether others may no longer count on its run's ending
	 */
	void lower(Grant grant, long bytes, boolean last) {
		this.heap.locked(() -> {
			long before = grant.promised;
			long less = Math.min(bytes, before);
			if (grant.hasCredit) {
				grant.promised = before - less;
				grant.hasCredit = !last;
				Objects.requireNonNull(grant.need.credit).promise(-less, last ? -1 : 0);
			}
			return true;
		});
	}

}
