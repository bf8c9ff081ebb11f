package io.cudapool.engine.admission;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;

import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.Span;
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

	final Heap heap;

	private final Releases releases;

	private final PendingRoom pendingRoom;

	private final BlockSource blocks;

	public Granter(Lifecycle device, Heap heap, Releases releases, PendingRoom pendingRoom, BlockSource blocks) {
		this.device = device;
		this.heap = heap;
		this.releases = releases;
		this.pendingRoom = pendingRoom;
		this.blocks = blocks;
	}

	/**
	 * Fills a grant, and starts the restores that it has paid for.
	 * @return null, or the refusal, after which the caller discards the grant
	 */
	@Nullable Kind take(Ticket ticket, Grant grant) {
		Outcome refusal = fill(ticket, grant);
		if (refusal == null) {
			return null;
		}
		this.device.requireSound();
		this.pendingRoom.followUp(refusal);
		return refusal.kind();
	}

	private @Nullable Outcome fill(Ticket ticket, Grant grant) {
		Need need = ticket.need;
		Map<Spillable, PageCredit> paid = new LinkedHashMap<>();
		try {
			for (Spillable group : need.groups) {
				if (group.isAway()) {
					PageCredit credit = new PageCredit(this.heap, this.releases, group.account());
					paid.put(group, credit);
					Outcome refusal = credit.add(group.missingBytes());
					if (refusal != null) {
						return refusal;
					}
				}
			}
			Outcome refusal = (need.block != null) ? takeBlock(ticket, grant, need.block) : takeCredit(grant);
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
				grant.restores.add(group.restore(Objects.requireNonNull(paid.get(group)),
						() -> grant.holdings(() -> Math.max(need.bytes, grant.promised()))));
				paid.remove(group);
			}
			return null;
		}
		finally {
			paid.values().forEach(PageCredit::close);
		}
	}

	private @Nullable Outcome takeCredit(Grant grant) {
		if (grant.need.isRun) {
			return this.heap.locked(grant::promise) ? null : new Outcome(Kind.QUOTA, null, null);
		}
		grant.pages = new PageCredit(this.heap, this.releases, grant.need.account);
		return grant.pages.add(grant.need.bytes);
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
		@Nullable Outcome[] refusal = { null };
		grant.block = this.blocks.attempt(request, (outcome) -> refusal[0] = outcome);
		return refusal[0];
	}

	/** Tries for one block without blocking, and returns it or tells of the refusal. */
	public interface BlockSource {

		@Nullable Span attempt(Request request, Consumer<Outcome> onRefusal);

	}

}
