package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;

import io.cudapool.engine.admission.Ticket.Rank;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Holds the search for deadlocks against a model that tries every order.
 */
class DeadlocksTests {

	private static final long ANY = Long.MAX_VALUE;

	@Test
	void failsHoldersOnlyInADeadlockAndEndsItWithNoneFailedInVain() {
		int deadlocks = 0;
		for (int seed = 0; seed < 6000; seed++) {
			World world = new World(seed);
			for (int step = 0; step < 8; step++) {
				world.change();
			}
			world.changeCapacity();
			Orders orders = new Orders(world, anyHolders(world));
			List<Ticket> victims = new Deadlocks(world.ledger, orders.holdings()).findVictims(ANY, world.largestEver);
			Set<Ticket> spared = new HashSet<>(orders.holdings().keySet());
			victims.forEach(spared::remove);
			assertThat(spared).as("seed %d", seed).noneMatch(orders::isImpossible);
			assertThat(orders.canEnd(spared)).as("seed %d, without the victims", seed).isTrue();
			for (Ticket victim : victims) {
				if (!orders.isImpossible(victim)) {
					spared.add(victim);
					assertThat(orders.canEnd(spared)).as("seed %d, sparing %d", seed, victim.arrival).isFalse();
					spared.remove(victim);
					deadlocks++;
				}
			}
		}
		assertThat(deadlocks).isGreaterThan(400);
	}

	@Test
	void aDeadlockWithinOneTenantCostsNoOtherTenantItsRequest() {
		Ledger ledger = new Ledger(100);
		Account batch = new Account(ledger, "batch");
		Account search = new Account(ledger, "search");
		ledger.setBudget(batch, 0, 60);
		Ticket second = holder(batch, 2, 20);
		Map<Ticket, List<Holding>> holdings = Map.of(holder(batch, 1, 20), List.of(held("first", batch, 30)), second,
				List.of(held("second", batch, 30)), holder(search, 3, 50), List.of(held("third", search, 10)));
		assertThat(new Deadlocks(ledger, holdings).findVictims(ANY, ANY)).containsExactly(second);
	}

	@Test
	void memoryInPiecesIsADeadlockOnlyOnceNothingElseCanClose() {
		Ledger ledger = new Ledger(100);
		Account account = new Account(ledger, "");
		Ticket second = holder(account, 2, 20);
		Map<Ticket, List<Holding>> holdings = Map.of(holder(account, 1, 20), List.of(held("first", account, 30)),
				second, List.of(held("second", account, 30)));
		ledger.charge(account, 61);
		assertThat(new Deadlocks(ledger, holdings).findVictims(10, ANY)).isEmpty();
		ledger.charge(account, -1);
		assertThat(new Deadlocks(ledger, holdings).findVictims(10, ANY)).containsExactly(second);
	}

	private static Ticket holder(Account account, long arrival, long bytes) {
		return World.ticket(Ticket.pages(account, bytes), Rank.HOLDER, arrival);
	}

	/** Each holds a scope, and perhaps another's too, a group, a lane or a reload. */
	private static Map<Ticket, List<Holding>> anyHolders(World world) {
		Map<Ticket, List<Holding>> holdings = new LinkedHashMap<>();
		List<Holding> groups = world.groups.stream().map(Spillable::holding).toList();
		List<Holding> scopes = new ArrayList<>();
		for (int i = world.random.nextInt(5); i >= 0; i--) {
			Ticket ticket = world.anyTicket(Rank.HOLDER);
			Holding scope = held(ticket, ticket.account, world.anySize());
			world.charge(scope.account(), scope.heldBytes());
			scopes.add(scope);
			holdings.put(ticket, List.of(scope, switch (world.random.nextInt(5)) {
				case 0 -> world.any(scopes);
				case 1 -> world.any(groups);
				case 2 -> new Holding(new Object(), ticket.account, () -> 0, false, world.any(world.models).lanes());
				case 3 -> new Holding(new Object(), ticket.account, () -> 0, false, world.any(world.groups));
				default -> held(new Object(), ticket.account, 0);
			}));
		}
		return holdings;
	}

	private static Holding held(Object owner, Account account, long bytes) {
		return new Holding(owner, account, () -> bytes, false, null);
	}

	private record Orders(World world, Map<Ticket, List<Holding>> holdings) {
		boolean isImpossible(Ticket ticket) {
			return !canFinish(ticket, Set.of(ticket), this.world.limit)
					|| (!ticket.isRun && ticket.bytes > this.world.largestEver);
		}

		/** Whether some order leaves only those that wait for another process. */
		boolean canEnd(Set<Ticket> waiting) {
			for (Ticket ticket : waiting) {
				Set<Ticket> rest = new HashSet<>(waiting);
				rest.remove(ticket);
				if (canFinish(ticket, waiting, this.world.capacity()) && canEnd(rest)) {
					return true;
				}
			}
			return waiting.stream().noneMatch((ticket) -> canFinish(ticket, Set.of(ticket), this.world.capacity()));
		}

		private boolean canFinish(Ticket ticket, Set<Ticket> waiting, long capacity) {
			Set<Holding> held = waiting.stream()
				.flatMap((each) -> this.holdings.get(each).stream())
				.collect(Collectors.toCollection(HashSet::new));
			// What was held at the start is on the card, and stays for those who want it.
			this.holdings.values()
				.stream()
				.flatMap(List::stream)
				.filter((holding) -> ticket.groups.contains(holding.owner()))
				.forEach(held::add);
			Map<Account, Long> stuck = this.world.staying;
			for (Holding holding : held) {
				stuck = World.plus(stuck, holding.account(), holding.heldBytes());
			}
			Map<Account, Long> wanted = World.plus(Map.of(), ticket.account, ticket.cost());
			for (Spillable group : ticket.groups) {
				wanted = World.plus(wanted, group.account(),
						held.stream().anyMatch((holding) -> holding.owner() == group) ? 0 : group.size());
			}
			return (ticket.lanes == null || isOpen(ticket.lanes, ticket.lanes.open, held))
					&& ticket.groups.stream().allMatch((group) -> isOpen(group, 1, held))
					&& this.world.fits(wanted, stuck, capacity);
		}

		private static boolean isOpen(Object gate, int places, Set<Holding> held) {
			return held.stream().filter((holding) -> gate.equals(holding.gate())).count() < places;
		}

	}

}
