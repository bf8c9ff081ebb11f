package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.ToLongFunction;
import java.util.stream.Stream;

import io.cudapool.engine.admission.Ticket.Rank;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Holds the policy and the ledger against a model that looks at every ticket each time.
 */
class PolicyTests {

	private static final long ANY = Long.MAX_VALUE;

	@Test
	void servesWhomTheRulesSay() {
		List<Ticket> served = new ArrayList<>();
		int heldBack = 0;
		for (int seed = 0; seed < 2400; seed++) {
			World world = new World(seed);
			Rules rules = new Rules(world);
			for (int step = 0; step < 60; step++) {
				world.change();
				long largestNow = world.sometimesSmall(6);
				long leaving = (step % 4 == 0) ? world.random.nextLong(1 + World.sum(world.open)) : 0;
				Ticket next = world.policy.next(new Policy.Bounds(largestNow, world.largestEver, leaving));
				assertThat(next).as("seed %d, step %d", seed, step).isSameAs(rules.next(largestNow, leaving));
				assertThat(world.policy.isContended()).isEqualTo(world.tickets.stream().anyMatch(rules::hasLane));
				if (next == null) {
					heldBack += world.tickets.stream().anyMatch((ticket) -> rules.fits(ticket, largestNow)) ? 1 : 0;

				}
				else if (world.random.nextInt(4) > 0) {
					world.serve(next);
					served.add(next);
				}
			}
		}
		assertThat(heldBack).as("the steps that held a fitting ticket back").isGreaterThan(1000);
		assertThat(served).filteredOn((ticket) -> ticket.lanes != null && !ticket.groups.isEmpty())
			.hasSizeGreaterThan(400);
	}

	@Test
	void aShortfallIsExactlyWhatMustClose() {
		for (int seed = 0; seed < 1000; seed++) {
			World world = new World(seed);
			for (int step = 0; step < 30; step++) {
				world.change();
			}
			Account stranger = world.accounts.get(0);
			for (Ticket ticket : world.tickets) {
				ByAccount demand = ticket.missing();
				long missing = world.ledger.shortfall(demand, world.ledger.used, world.capacity());
				if (demand.of(stranger) == 0 && demand.overOwnLimit(world.ledger.used) == null
						&& missing <= stranger.used && world.ledger.guaranteed() <= world.capacity()) {
					assertThat(world.fits(demand.parts, World.plus(world.open, stranger, -missing), world.capacity()))
						.as("seed %d", seed)
						.isTrue();
					assertThat(missing > 0 && world.fits(demand.parts, World.plus(world.open, stranger, 1 - missing),
							world.capacity()))
						.as("seed %d", seed)
						.isFalse();
				}
			}
		}
	}

	@Test
	void theLedgerKeepsNoAccountThatHasNoWaiter() {
		Ledger ledger = new Ledger(100);
		ledger.setBudget(new Account(ledger, "removed"), 0, ANY);
		List<Account> kept = new ArrayList<>();
		ledger.changes.drain(kept::add);
		assertThat(kept).isEmpty();
	}

	@Test
	void anAnswerAfterTheCardShrinksLooksAtFewOfManyTenants() {
		Ledger ledger = new Ledger(100_000);
		Policy policy = new Policy(ledger);
		Set<Account> looks = new HashSet<>();
		for (int i = 0; i < 1000; i++) {
			Account account = new Account(ledger, "tenant" + i);
			policy.add(World.ticket(Ticket.groups(List.of(new FakeGroup(account, 1) {
				@Override
				public long missingBytes() {
					looks.add(account);
					return 1;
				}
			}), Spillable.Use.SCOPE), Rank.NEWCOMER, i));
		}
		looks.clear();
		ledger.setCard(50_000);
		assertThat(policy.next(new Policy.Bounds(ANY, ANY, 0)).arrival).isZero();
		assertThat(policy.next(new Policy.Bounds(ANY, ANY, 1)).arrival).as("while memory is leaving").isZero();
		assertThat(looks).hasSizeBetween(1, 3);
	}

	@Test
	void anAnswerLooksAtNoTenantWhoseLongLivedBuffersFillItsLimit() {
		Ledger ledger = new Ledger(100_000);
		Policy policy = new Policy(ledger);
		Policy.Bounds any = new Policy.Bounds(ANY, ANY, 0);
		for (int i = 0; i < 1000; i++) {
			Account account = new Account(ledger, "tenant" + i);
			ledger.setBudget(account, 0, 1);
			ledger.charge(account, 1);
			ledger.countLongLived(account, 1);
			policy.add(World.ticket(Ticket.pages(account, 1), Rank.NEWCOMER, i));
		}
		assertThat(policy.next(any)).isNull();
		policy.fronts.clear();
		assertThat(policy.next(any)).isNull();
		assertThat(policy.fronts).isEmpty();
	}

	@Test
	void anAnswerLooksAtOneOfManyTenantsThatThePoolLeavesNoHope() {
		Ledger ledger = new Ledger(100);
		Policy policy = new Policy(ledger);
		Policy.Bounds any = new Policy.Bounds(ANY, ANY, 0);
		ledger.setCard(50);
		for (int i = 0; i < 1000; i++) {
			policy.add(World.ticket(Ticket.pages(new Account(ledger, "tenant" + i), 90 - i % 2), Rank.NEWCOMER, i));
		}
		assertThat(policy.next(any)).isNull();
		policy.fronts.clear();
		assertThat(policy.next(any)).isNull();
		assertThat(policy.fronts).hasSize(1);
		ledger.setCard(89);
		assertThat(policy.next(any).arrival).isOne();
	}

	@Test
	void aLineAtItsLimitGoesOnOnceTheCardLeavesItsHeadNoHope() {
		AtLimit line = new AtLimit(List.of());
		line.ledger.setCard(7);
		assertThat(line.next()).isSameAs(line.small);
	}

	@Test
	void aLineAtItsLimitGoesOnOnceAnotherAccountBringsItsHeadsGroupBack() {
		AtLimit line = new AtLimit(List.of(1L));
		FakeGroup group = (FakeGroup) line.head.groups.get(0);
		Ticket other = World.ticket(
				Ticket.pages(new Account(line.ledger, ""), 1).using(List.of(group), Spillable.Use.SCOPE), Rank.HOLDER,
				3);
		line.policy.add(other);
		group.place = Spillable.Place.RETURNING;
		line.policy.remove(other);
		assertThat(line.next()).isSameAs(line.small);
	}

	@Test
	void roomIsSoughtAgainForAHopelessLineOnceItsMemoryCanLeave() {
		AtLimit line = new AtLimit(List.of());
		line.policy.remove(line.small);
		line.ledger.countLongLived(line.tenant, 5);
		assertThat(line.next()).isNull();
		line.ledger.countLongLived(line.tenant, -5);
		assertThat(line.next()).isNull();
		assertThat(line.policy.fronts).containsExactly(line.head);
	}

	/** A sleeping line. Its head does not fit its limit, and holds up one that would. */
	private static final class AtLimit {

		final Ledger ledger = new Ledger(100);

		final Policy policy = new Policy(this.ledger);

		final Account tenant = new Account(this.ledger, "tenant");

		final Ticket head = World.ticket(Ticket.pages(this.tenant, 8), Rank.NEWCOMER, 1);

		final Ticket small = World.ticket(Ticket.pages(this.tenant, 1), Rank.NEWCOMER, 2);

		AtLimit(List<Long> groupSizes) {
			this.ledger.setBudget(this.tenant, 0, 10);
			this.ledger.charge(this.tenant, 5);
			this.head.using(groupSizes.stream().map((size) -> new FakeGroup(this.tenant, size)).toList(),
					Spillable.Use.SCOPE);
			this.tenant.tickets.addAll(List.of(this.head, this.small));
			this.tenant.tickets.forEach(this.policy::add);
			assertThat(next()).isNull();
		}

		Ticket next() {
			this.policy.fronts.clear();
			return this.policy.next(new Policy.Bounds(ANY, ANY, 0));
		}

	}

	/** The rules in the policy's description, with no index and no sleep. */
	private record Rules(World world) {
		Ticket next(long largestNow, long leaving) {
			List<Ticket> inOrder = this.world.tickets.stream()
				.sorted(Comparator.comparing((ticket) -> ticket.rank))
				.toList();
			List<Ticket> hopeful = inOrder.stream()
				.filter((ticket) -> ticket.rank != Rank.UNQUEUED && (fits(ticket, largestNow) || hasHope(ticket)))
				.toList();
			List<Ticket> blockers = hopeful.stream()
				.filter((ticket) -> ticket.rank == Rank.HOLDER
						|| before(ticket, hopeful).stream().noneMatch((other) -> other.account == ticket.account))
				.toList();
			List<Ticket> fitting = inOrder.stream().filter((ticket) -> fits(ticket, largestNow)).toList();
			return Stream
				.concat(fitting.stream()
					.filter((ticket) -> ticket.rank != Rank.NEWCOMER
							|| (blockers.contains(ticket) && (World.isGuaranteed(missing(ticket), this.world.open)
									&& this.world.open.getOrDefault(ticket.account, 0L) < ticket.account.guaranteed
									|| before(ticket, blockers).stream().allMatch(this::isAtOwnLimit)))),
						fitting.stream().filter((ticket) -> leaving > 0 && willHaveRoom(ticket, inOrder, leaving)))
				.findFirst()
				.orElse(null);
		}

		private boolean willHaveRoom(Ticket ticket, List<Ticket> inOrder, long leaving) {
			List<Ticket> all = inOrder.subList(0, inOrder.indexOf(ticket) + 1);
			return all.stream().noneMatch(this::isAtOwnLimit)
					&& all.stream().mapToLong((each) -> World.sum(missing(each))).sum() + World.sum(this.world.open)
							- leaving <= this.world.capacity();
		}

		private static List<Ticket> before(Ticket ticket, List<Ticket> tickets) {
			return tickets.subList(0, tickets.indexOf(ticket));
		}

		private boolean isAtOwnLimit(Ticket ticket) {
			return World.isOverLimit(ticket.account, missing(ticket), this.world.open);
		}

		boolean fits(Ticket ticket, long largestNow) {
			return takesPart(ticket)
					&& ticket.groups.stream().noneMatch((group) -> group.place() == Spillable.Place.LEAVING)
					&& World.sum(wants(ticket, !ticket.isRun ? ticket.bytes : 0, Spillable::missingBytes)) <= largestNow
					&& this.world.fits(missing(ticket), this.world.open, this.world.capacity());
		}

		private boolean hasHope(Ticket ticket) {
			return takesPart(ticket) && (ticket.isRun || ticket.bytes <= this.world.largestEver)
					&& this.world.fits(wants(ticket, ticket.cost(), Spillable::size), this.world.staying,
							this.world.capacity())
					&& (isAtOwnLimit(ticket) || this.world.accounts.stream()
						.noneMatch((account) -> World.isOverLimit(account, missing(ticket), this.world.open)));
		}

		private boolean takesPart(Ticket ticket) {
			return hasLane(ticket)
					&& ticket.groups.stream().noneMatch((group) -> group.place() == Spillable.Place.RETURNING);
		}

		boolean hasLane(Ticket ticket) {
			return ticket.lanes == null || this.world.runs.stream()
				.filter((run) -> run.model().lanes() == ticket.lanes)
				.count() < ticket.lanes.open;
		}

		private Map<Account, Long> missing(Ticket ticket) {
			return wants(ticket, Math.max(ticket.cost(), this.world.runs.isEmpty() ? 0 : ticket.expected),
					Spillable::missingBytes);
		}

		private static Map<Account, Long> wants(Ticket ticket, long own, ToLongFunction<Spillable> ofGroup) {
			Map<Account, Long> wanted = World.plus(Map.of(), ticket.account, own);
			for (Spillable group : ticket.groups) {
				wanted = World.plus(wanted, group.account(), ofGroup.applyAsLong(group));
			}
			return wanted;
		}

	}

}
