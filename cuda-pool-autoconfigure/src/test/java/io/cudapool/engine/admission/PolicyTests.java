package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.function.ToLongFunction;

import io.cudapool.engine.admission.Claim.Rank;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Holds the policy and the ledger against a model that looks at every claim each time.
 */
class PolicyTests {

	private static final long ANY = Long.MAX_VALUE;

	@Test
	void servesWhomTheRulesSay() {
		List<Claim> served = new ArrayList<>();
		int heldBack = 0;
		for (int seed = 0; seed < 1200; seed++) {
			World world = new World(seed);
			Rules rules = new Rules(world);
			for (int step = 0; step < 60; step++) {
				world.change();
				long largestNow = world.sometimesSmall(6);
				long leaving = (step % 4 == 0) ? world.random.nextLong(1 + World.sum(world.open)) : 0;
				world.ledger.drainEased(world.policy::wake);
				Claim next = world.policy.next(largestNow, world.largestEver, leaving);
				assertThat(next).as("seed %d, step %d", seed, step).isSameAs(rules.next(largestNow, leaving));
				assertThat(world.policy.isContended()).isEqualTo(world.claims.stream().anyMatch(rules::hasLane));
				if (next == null) {
					heldBack += world.claims.stream().anyMatch((claim) -> rules.fits(claim, largestNow)) ? 1 : 0;
					world.policy.fronts(world.largestEver);
				}
				else if (world.random.nextInt(4) > 0) {
					world.serve(next);
					served.add(next);
				}
			}
		}
		assertThat(heldBack).as("the steps that held a fitting claim back").isGreaterThan(500);
		assertThat(served).filteredOn((claim) -> claim.lanes != null && !claim.groups.isEmpty())
			.hasSizeGreaterThan(200);
	}

	@Test
	void aShortfallIsExactlyWhatMustClose() {
		for (int seed = 0; seed < 1000; seed++) {
			World world = new World(seed);
			for (int step = 0; step < 30; step++) {
				world.change();
			}
			Account stranger = world.accounts.get(0);
			for (Claim claim : world.claims) {
				Demand demand = claim.missing();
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
		ledger.drainEased(kept::add);
		assertThat(kept).isEmpty();
	}

	@Test
	void anAnswerAfterTheCardShrinksLooksAtFewOfManyTenants() {
		Ledger ledger = new Ledger(100_000);
		Policy policy = new Policy(ledger);
		int[] looks = new int[1];
		for (int i = 0; i < 1000; i++) {
			Account account = new Account(ledger, "tenant" + i);
			policy.add(new Claim(account, Rank.NEWCOMER, i, 1, 0, List.of(), null) {

				@Override
				long leastCost() {
					looks[0]++;
					return 1;
				}

			});
		}
		looks[0] = 0;
		ledger.setCard(50_000);
		assertThat(policy.next(ANY, ANY, 0).arrival).isZero();
		assertThat(policy.next(ANY, ANY, 1).arrival).as("while memory is leaving").isZero();
		assertThat(looks[0]).isLessThan(20);
	}

	/** The rules in the policy's description, with no index and no sleep. */
	private record Rules(World world) {

		Claim next(long largestNow, long leaving) {
			long most = this.world.claims.stream()
				.mapToLong((claim) -> World.sum(wants(claim, Math.max(claim.bytes, claim.expected), Spillable::size)))
				.sum();
			boolean roomForAll = leaving > 0 && most + World.sum(this.world.open) - leaving <= this.world.capacity();
			List<Claim> inOrder = this.world.claims.stream()
				.sorted(Comparator.comparing((claim) -> claim.rank))
				.toList();
			List<Claim> heads = this.world.accounts.stream()
				.flatMap((account) -> inOrder.stream()
					.filter((claim) -> claim.account == account && claim.rank != Rank.UNQUEUED && isHopeful(claim))
					.limit(1))
				.toList();
			return inOrder.stream()
				.filter((claim) -> fits(claim, largestNow)
						&& heads.stream().noneMatch((head) -> blocks(head, claim, roomForAll)))
				.findFirst()
				.orElse(null);
		}

		private boolean blocks(Claim head, Claim other, boolean roomForAll) {
			if (other.rank != Rank.NEWCOMER || (head.rank == Rank.NEWCOMER && head.arrival >= other.arrival)) {
				return false;
			}
			if (World.isOverLimit(head.account, missing(head), this.world.open)) {
				return head.account == other.account;
			}
			boolean guaranteed = this.world.open.getOrDefault(other.account, 0L) < other.account.guaranteed
					&& World.isGuaranteed(missing(other), this.world.open);
			return !roomForAll && (head.account == other.account || !guaranteed);
		}

		boolean fits(Claim claim, long largestNow) {
			return takesPart(claim) && claim.groups.stream().noneMatch(Spillable::isLeaving)
					&& World
						.sum(wants(claim, claim.isPlaced() ? claim.bytes : 0, Spillable::missingBytes)) <= largestNow
					&& this.world.fits(missing(claim), this.world.open, this.world.capacity());
		}

		private boolean isHopeful(Claim claim) {
			return takesPart(claim) && (!claim.isPlaced() || claim.bytes <= this.world.largestEver)
					&& this.world.fits(wants(claim, claim.cost(), Spillable::size), this.world.staying,
							this.world.capacity())
					&& this.world.accounts.stream()
						.noneMatch((account) -> account != claim.account
								&& World.isOverLimit(account, missing(claim), this.world.open));
		}

		private boolean takesPart(Claim claim) {
			return hasLane(claim) && claim.groups.stream().noneMatch(Spillable::isReturning);
		}

		boolean hasLane(Claim claim) {
			return claim.lanes == null || this.world.runs.stream()
				.filter((run) -> run.model().lanes() == claim.lanes)
				.count() < claim.lanes.open;
		}

		private Map<Account, Long> missing(Claim claim) {
			return wants(claim, Math.max(claim.cost(), this.world.runs.isEmpty() ? 0 : claim.expected),
					Spillable::missingBytes);
		}

		private static Map<Account, Long> wants(Claim claim, long own, ToLongFunction<Spillable> ofGroup) {
			Map<Account, Long> wanted = World.plus(Map.of(), claim.account, own);
			for (Spillable group : claim.groups) {
				wanted = World.plus(wanted, group.account(), ofGroup.applyAsLong(group));
			}
			return wanted;
		}

	}

}
