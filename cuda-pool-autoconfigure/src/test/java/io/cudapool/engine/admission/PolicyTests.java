package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.SplittableRandom;

import io.cudapool.engine.admission.Claim.Rank;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Holds the policy, the ledger and the deadlock search against brute-force models.
 */
class PolicyTests {

	@Test
	void servesWhomTheRulesSay() {
		int served = 0;
		int blocked = 0;
		for (int seed = 0; seed < 1500; seed++) {
			World world = new World(seed);
			for (int step = 0; step < 60; step++) {
				world.change();
				long largestNow = world.sometimesBelow(Long.MAX_VALUE);
				long largestEver = world.sometimesBelow(Long.MAX_VALUE);
				long leaving = (step % 4 == 0) ? world.random.nextLong(1 + world.ledger.used()) : 0;
				Claim next = world.policy.next(largestNow, largestEver, leaving);
				assertThat(next).as("seed %d, step %d", seed, step)
					.isEqualTo(world.expected(largestNow, largestEver, leaving));
				if (next == null) {
					blocked += world.claims.stream()
						.anyMatch((claim) -> claim.size() <= largestNow && world.fits(claim, world.open)) ? 1 : 0;
				}
				else if (world.random.nextBoolean()) {
					world.serve(next);
					served++;
				}
			}
		}
		assertThat(List.of(served, blocked)).as("the steps that served, and that held a fitting claim back")
			.allMatch((count) -> count > 500);
	}

	@Test
	void aShortfallIsExactlyWhatMustClose() {
		for (int seed = 0; seed < 1500; seed++) {
			World world = new World(seed);
			for (int step = 0; step < 30; step++) {
				world.change();
			}
			for (Claim claim : world.claims) {
				Account stranger = world.accounts.get(0);
				long missing = world.ledger.shortfall(claim.account(), claim.size());
				if (claim.account() != stranger && !claim.account().isOverOwnLimit(claim.size())
						&& missing <= stranger.used) {
					assertThat(world.fits(claim, World.plus(world.open, stranger, -missing))).as("seed %d", seed)
						.isTrue();
					assertThat(missing > 0 && world.fits(claim, World.plus(world.open, stranger, 1 - missing)))
						.as("seed %d", seed)
						.isFalse();
				}
			}
		}
	}

	@Test
	void failsHoldersOnlyInADeadlockAndThenEndsIt() {
		int deadlocks = 0;
		for (int seed = 0; seed < 4000; seed++) {
			World world = new World(seed);
			for (int step = 0; step < 12; step++) {
				world.change();
			}
			Map<Claim, List<Holding>> holdings = new HashMap<>();
			for (int i = world.random.nextInt(6); i >= 0; i--) {
				Claim claim = new Claim(world.anyAccount(), world.anySize(), Rank.HOLDER, i);
				Held held = new Held(new Object(), claim.account(), world.anySize());
				world.ledger.charge(held.account, held.heldBytes);
				holdings.put(claim, List.of(held));
			}
			List<Claim> victims = new Deadlocks(world.ledger, holdings, Map.of()).findVictims(Long.MAX_VALUE,
					Long.MAX_VALUE);
			assertThat(victims.isEmpty()).as("seed %d", seed).isEqualTo(canAllFinish(world, holdings));
			victims.forEach(holdings::remove);
			assertThat(canAllFinish(world, holdings)).as("seed %d, without the victims", seed).isTrue();
			deadlocks += victims.isEmpty() ? 0 : 1;
		}
		assertThat(deadlocks).isBetween(400, 3600);
	}

	@Test
	void aDeadlockWithinOneTenantCostsNoOtherTenantItsRequest() {
		Ledger ledger = new Ledger(100);
		Account batch = new Account(ledger, "batch");
		Account search = new Account(ledger, "search");
		ledger.setBudget(batch, 0, 60);
		Map<Claim, List<Holding>> holdings = new HashMap<>();
		holdings.put(new Claim(batch, 20, Rank.HOLDER, 1), List.of(new Held("first", batch, 30)));
		holdings.put(new Claim(batch, 20, Rank.HOLDER, 2), List.of(new Held("second", batch, 30)));
		holdings.put(new Claim(search, 50, Rank.HOLDER, 3), List.of(new Held("third", search, 10)));
		assertThat(new Deadlocks(ledger, holdings, Map.of()).findVictims(Long.MAX_VALUE, Long.MAX_VALUE))
			.map(Claim::arrival)
			.containsExactly(2L);
	}

	@Test
	void aClaimsFollowersFailFromTheLastAndNoMoreThanItNeeds() {
		for (int seed = 0; seed < 500; seed++) {
			Random random = new Random(seed);
			Ledger ledger = new Ledger(100);
			Account account = new Account(ledger, "");
			Claim first = new Claim(account, 1 + random.nextInt(100), Rank.HOLDER, 0);
			Map<Claim, List<Holding>> holdings = new HashMap<>(Map.of(first, List.of()));
			List<Claim> line = new ArrayList<>();
			List<Claim> expected = new ArrayList<>();
			for (long held = 0, bytes = 1 + random.nextInt(20); held + bytes <= 100; bytes = 1 + random.nextInt(20)) {
				Claim follower = new Claim(account, 0, Rank.HOLDER, line.size() + 1);
				holdings.put(follower, List.of(new Held(follower, account, bytes)));
				line.add(follower);
				held += bytes;
				if (held + first.size() > 100) {
					expected.add(0, follower);
				}
			}
			assertThat(new Deadlocks(ledger, holdings, Map.of(first, line)).findVictims(Long.MAX_VALUE, Long.MAX_VALUE))
				.as("seed %d", seed)
				.isEqualTo(expected);
		}
	}

	/** Tries every order. */
	private static boolean canAllFinish(World world, Map<Claim, List<Holding>> holdings) {
		Map<Account, Long> stuck = world.staying;
		for (List<Holding> held : holdings.values()) {
			stuck = World.plus(stuck, held.get(0).account(), held.get(0).heldBytes());
		}
		for (Claim claim : holdings.keySet()) {
			Map<Claim, List<Holding>> rest = new HashMap<>(holdings);
			rest.remove(claim);
			if (world.fits(claim, stuck) && canAllFinish(world, rest)) {
				return true;
			}
		}
		return holdings.isEmpty();
	}

	private record Held(Object owner, Account account, long heldBytes) implements Holding {

	}

	private record Buffer(Account account, long size, boolean longLived) {

	}

	/**
	 * A random pool, with books of its own that are worked out afresh for each question.
	 */
	private static final class World {

		private final Random random;

		private final Ledger ledger;

		private final Policy policy;

		private final List<Account> accounts = new ArrayList<>();

		private final List<Claim> claims = new ArrayList<>();

		private final List<Buffer> buffers = new ArrayList<>();

		private Map<Account, Long> open = Map.of();

		private Map<Account, Long> staying = Map.of();

		private long arrivals;

		World(int seed) {
			this.random = new Random(new SplittableRandom(seed).nextLong());
			this.ledger = new Ledger(40 + this.random.nextInt(80));
			this.policy = new Policy(this.ledger);
			for (int i = this.random.nextInt(4); i >= 0; i--) {
				this.accounts.add(new Account(this.ledger, this.accounts.isEmpty() ? "" : "tenant" + i));
				changeBudget(this.accounts.get(this.accounts.size() - 1));
			}
		}

		void change() {
			int choice = this.random.nextInt(20);
			if (choice < 9) {
				Claim claim = new Claim(anyAccount(), anySize(),
						(choice == 0) ? Rank.HOLDER : (choice == 1) ? Rank.PASSER : Rank.NEWCOMER, ++this.arrivals);
				this.claims.add(claim);
				this.policy.add(claim);
			}
			else if (choice < 11 && !this.claims.isEmpty()) {
				this.policy.remove(this.claims.remove(this.random.nextInt(this.claims.size())));
			}
			else if (choice < 16 && !this.buffers.isEmpty()) {
				count(this.buffers.remove(this.random.nextInt(this.buffers.size())), -1);
			}
			else if (choice == 16) {
				changeBudget(anyAccount());
			}
			else if (choice == 17) {
				this.ledger.setCapacity(this.ledger.guaranteed() + this.random.nextInt(100));
			}
			else {
				take(anyAccount(), anySize());
			}
		}

		private void changeBudget(Account account) {
			if (!account.name.isEmpty()) {
				long room = this.ledger.capacity() - this.ledger.guaranteed() + account.guaranteed;
				long guarantee = this.random.nextBoolean() ? 0 : this.random.nextLong(room / 2 + 1);
				this.ledger.setBudget(account, guarantee, guarantee + this.random.nextInt(100));
			}
		}

		void serve(Claim claim) {
			this.claims.remove(claim);
			this.policy.remove(claim);
			take(claim.account(), claim.size());
		}

		private void take(Account account, long size) {
			if (fits(new Claim(account, size, Rank.PASSER, 0), this.open)) {
				assertThat(account.admits(size)).isTrue();
				Buffer buffer = new Buffer(account, size, this.random.nextInt(4) == 0);
				this.buffers.add(buffer);
				count(buffer, 1);
			}
		}

		private void count(Buffer buffer, int sign) {
			this.ledger.charge(buffer.account, sign * buffer.size);
			this.open = plus(this.open, buffer.account, sign * buffer.size);
			if (buffer.longLived) {
				this.ledger.countLongLived(buffer.account, sign * buffer.size);
				this.staying = plus(this.staying, buffer.account, sign * buffer.size);
			}
		}

		static Map<Account, Long> plus(Map<Account, Long> holdings, Account account, long bytes) {
			Map<Account, Long> sum = new HashMap<>(holdings);
			sum.merge(account, bytes, Long::sum);
			return sum;
		}

		/** Whether a claim keeps its own limit, the pool's, and every guarantee. */
		boolean fits(Claim claim, Map<Account, Long> holdings) {
			Map<Account, Long> after = plus(holdings, claim.account(), claim.size());
			long own = after.get(claim.account());
			long total = after.values().stream().mapToLong(Long::longValue).sum();
			long spokenFor = this.accounts.stream()
				.mapToLong((account) -> Math.max(account.guaranteed, after.getOrDefault(account, 0L)))
				.sum();
			return own <= claim.account().limit && total <= this.ledger.capacity()
					&& (own <= claim.account().guaranteed || spokenFor <= this.ledger.capacity());
		}

		Claim expected(long largestNow, long largestEver, long leaving) {
			long wanted = this.claims.stream().mapToLong(Claim::size).sum()
					+ this.open.values().stream().mapToLong(Long::longValue).sum();
			boolean roomForAll = leaving > 0 && wanted - leaving <= this.ledger.capacity();
			return this.claims.stream()
				.filter((claim) -> claim.size() <= largestNow && fits(claim, this.open))
				.filter((claim) -> roomForAll
						|| this.claims.stream().noneMatch((other) -> blocks(other, claim, largestEver)))
				.min(Comparator.comparing(Claim::rank).thenComparing(Claim::arrival))
				.orElse(null);
		}

		private boolean blocks(Claim one, Claim other, long largestEver) {
			if (other.rank() != Rank.NEWCOMER || !isAhead(one, other) || !isHopeful(one, largestEver)) {
				return false;
			}
			if (one.account() == other.account()) {
				return true;
			}
			boolean guaranteed = this.open.getOrDefault(other.account(), 0L)
					+ other.size() <= other.account().guaranteed;
			// Its own limit holds it up, or holds up one of its account that it is
			// behind.
			boolean atOwnLimit = this.claims.stream()
				.filter((own) -> own.account() == one.account() && (own == one || isAhead(own, one))
						&& isHopeful(own, largestEver))
				.anyMatch((own) -> this.open.getOrDefault(own.account(), 0L) + own.size() > own.account().limit);
			return !guaranteed && !atOwnLimit;
		}

		private static boolean isAhead(Claim one, Claim other) {
			return Comparator.comparing(Claim::rank).thenComparing(Claim::arrival).compare(one, other) < 0;
		}

		private boolean isHopeful(Claim claim, long largestEver) {
			return claim.size() <= largestEver && fits(claim, this.staying);
		}

		Account anyAccount() {
			return this.accounts.get(this.random.nextInt(this.accounts.size()));
		}

		long anySize() {
			return 1 + this.random.nextInt(this.random.nextBoolean() ? 10 : 50);
		}

		long sometimesBelow(long usual) {
			return (this.random.nextInt(4) == 0) ? anySize() : usual;
		}

	}

}
