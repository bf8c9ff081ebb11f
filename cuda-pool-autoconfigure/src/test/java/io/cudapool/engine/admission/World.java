package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import java.util.stream.Stream;

import io.cudapool.engine.admission.Spillable.Place;
import io.cudapool.engine.admission.Ticket.Rank;

/**
 * A random pool. It tells the ledger and the policy what the admission would, and keeps
 * books of its own for the brute-force models.
 */
final class World {

	private static final int KINDS = 21;

	final Random random;

	final Ledger ledger;

	final Policy policy;

	final List<Account> accounts = new ArrayList<>();

	final List<FakeGroup> groups = new ArrayList<>();

	final List<Model> models = new ArrayList<>();

	/** In order of arrival. */
	final List<Ticket> tickets = new ArrayList<>();

	final List<Run> runs = new ArrayList<>();

	Map<Account, Long> open = Map.of();

	Map<Account, Long> staying = Map.of();

	long limit;

	long largestEver = Long.MAX_VALUE;

	/** The kinds of change that it sees. With few, their rare meetings become common. */
	private final List<Integer> changes;

	private long card = Long.MAX_VALUE;

	private final List<Buffer> buffers = new ArrayList<>();

	/** The places in the order that served tickets have left. */
	private final List<Long> vacant = new ArrayList<>();

	private long arrivals;

	World(int seed) {
		this.random = new Random(new SplittableRandom(seed).nextLong());
		this.changes = IntStream.range(0, KINDS)
			.filter((kind) -> seed % 2 == 0 || kind == 1 || kind == KINDS - 1 || this.random.nextInt(3) == 0)
			.boxed()
			.toList();
		this.limit = 40 + this.random.nextInt(80);
		this.ledger = new Ledger(this.limit);
		this.policy = new Policy(this.ledger);
		for (int i = this.random.nextInt(4); i >= 0; i--) {
			this.accounts.add(new Account(this.ledger, this.accounts.isEmpty() ? "" : "tenant" + i));
			changeBudget(this.accounts.get(this.accounts.size() - 1));
		}
		for (int i = this.random.nextInt(4); i >= 0; i--) {
			this.groups.add(new FakeGroup(any(this.accounts), 1 + this.random.nextInt(20)));
		}
		for (int i = this.random.nextInt(2); i >= 0; i--) {
			Account account = any(this.accounts);
			this.models.add(new Model(account, new Lanes("model" + i, 8), new RunCredit(account)));
		}
	}

	long capacity() {
		return Math.min(this.limit, this.card);
	}

	void change() {
		switch (any(this.changes)) {
			case 0 -> arrive(this.random.nextBoolean() ? Rank.HOLDER : Rank.UNQUEUED);
			case 1, 2, 3, 4, 5, 6 -> arrive(Rank.NEWCOMER);
			case 7, 8 -> {
				if (!this.tickets.isEmpty()) {
					leave(any(this.tickets));
				}
			}
			case 9, 10 -> {
				if (!this.buffers.isEmpty()) {
					count(this.buffers.remove(this.random.nextInt(this.buffers.size())), -1);
				}
			}
			case 11 -> changeBudget(any(this.accounts));
			case 12 -> changeCapacity();
			case 13, 14 -> move(any(this.groups));
			case 15, 16 -> changeRuns();
			case 17 -> {
				if (!this.buffers.isEmpty()) {
					// A buffer is marked, or a stranded group can leave again.
					Buffer buffer = this.buffers.remove(this.random.nextInt(this.buffers.size()));
					this.buffers.add(new Buffer(buffer.account(), buffer.size(), !buffer.longLived()));
					countLongLived(buffer.account(), buffer.longLived() ? -buffer.size() : buffer.size());
				}
			}
			default -> {
				Account account = any(this.accounts);
				long size = anySize();
				if (fits(Map.of(account, size), this.open, capacity())) {
					take(account, size);
				}
			}
		}
	}

	private void arrive(Rank rank) {
		Ticket ticket = anyTicket(rank);
		this.tickets.add(ticket);
		this.tickets.sort(Comparator.comparingLong((each) -> each.arrival));
		ticket.account.tickets.add(ticket);
		this.policy.add(ticket);
	}

	/** A block, a run, or a piece that a run's credit may pay for; with any groups. */
	Ticket anyTicket(Rank rank) {
		List<Spillable> wanted = this.random.nextInt(3) > 0 ? List.of()
				: Stream.<Spillable>of(any(this.groups), any(this.groups)).distinct().toList();
		Model model = any(this.models);
		long size = anySize();
		Ticket ticket = switch (this.random.nextInt(8)) {
			case 0, 1 ->
				Ticket
					.credit(model.credit(), size, this.random.nextBoolean() ? 0 : size + this.random.nextInt(20),
							model.lanes())
					.using(wanted, Spillable.Use.SCOPE);
			case 2 -> (rank != Rank.NEWCOMER) ? piece(model, size) : Ticket.pages(model.account(), size);
			default -> Ticket.pages(any(this.accounts), (!wanted.isEmpty() && this.random.nextBoolean()) ? 0 : size)
				.using(wanted, Spillable.Use.SCOPE);
		};
		boolean again = ticket.isRun && !this.vacant.isEmpty() && this.random.nextBoolean();
		return ticket(ticket, rank, again ? this.vacant.remove(0) : ++this.arrivals);
	}

	private static Ticket piece(Model model, long size) {
		Ticket ticket = Ticket.pages(model.account(), size);
		ticket.credit = model.credit();
		return ticket;
	}

	static Ticket ticket(Ticket ticket, Rank rank, long arrival) {
		ticket.rank = rank;
		ticket.arrival = arrival;
		return ticket;
	}

	private void leave(Ticket ticket) {
		this.tickets.remove(ticket);
		ticket.account.tickets.remove(ticket);
		this.policy.remove(ticket);
	}

	void serve(Ticket ticket) {
		for (Spillable group : ticket.groups) {
			if (group.isAway()) {
				((FakeGroup) group).place = Place.RETURNING;
				charge(group.account(), group.size());
			}
		}
		if (ticket.isRun) {
			Run started = new Run(
					this.models.stream().filter((model) -> model.lanes() == ticket.lanes).findAny().orElseThrow(),
					Math.max(ticket.bytes,
							Math.min(ticket.expected, this.ledger.room(ticket.account, this.ledger.used))));
			this.runs.add(started);
			promise(started, 1);
		}
		else {
			take(ticket.account, ticket.cost());
		}
		leave(ticket);
		this.vacant.add(ticket.arrival);
		if (ticket.lanes != null) {
			this.policy.change(ticket.lanes, 1, 0);
		}
	}

	private void changeRuns() {
		Lanes lanes = any(this.models).lanes();
		if (this.random.nextInt(4) == 0) {
			this.policy.change(lanes, 0, (lanes.open == 1) ? 1 : -1);
		}
		else if (!this.runs.isEmpty()) {
			Run run = this.runs.remove(this.random.nextInt(this.runs.size()));
			promise(run, -1);
			this.policy.change(run.model().lanes(), -1, 0);
		}
	}

	private void promise(Run run, int sign) {
		run.model().credit().promise(sign * run.promised(), sign);
		this.open = plus(this.open, run.model().account(), sign * run.promised());
	}

	/** Those that want a group are told when a move ends, and not when it begins. */
	private void move(FakeGroup group) {
		if (group.place == Place.RESIDENT) {
			group.place = Place.LEAVING;
		}
		else if (!group.isAway()) {
			charge(group.account(), (group.place == Place.LEAVING) ? -group.size() : 0);
			group.place = (group.place == Place.LEAVING) ? Place.AWAY : Place.RESIDENT;
			this.tickets.stream().filter((ticket) -> ticket.groups.contains(group)).forEach(this.policy::add);
		}
	}

	void changeCapacity() {
		switch (this.random.nextInt(5)) {
			case 0 -> {
				this.limit = this.ledger.guaranteed() + this.random.nextInt(100);
				this.ledger.setLimit(this.limit);
			}
			case 1 -> {
				long before = this.largestEver;
				this.largestEver = sometimesSmall(2);
				this.ledger.changes.notePoolIf(this.largestEver < before);
			}
			default -> {
				this.card = this.random.nextInt(150);
				this.ledger.setCard(this.card);
			}
		}
	}

	private void changeBudget(Account account) {
		if (!account.name.isEmpty()) {
			long room = this.limit - this.ledger.guaranteed() + account.guaranteed;
			long guarantee = this.random.nextBoolean() ? 0 : this.random.nextLong(room / 2 + 1);
			this.ledger.setBudget(account, guarantee, guarantee + this.random.nextInt(70));
		}
	}

	private void take(Account account, long size) {
		Buffer buffer = new Buffer(account, size, this.random.nextInt(5) == 0);
		this.buffers.add(buffer);
		count(buffer, 1);
	}

	private void count(Buffer buffer, int sign) {
		charge(buffer.account(), sign * buffer.size());
		if (buffer.longLived()) {
			countLongLived(buffer.account(), sign * buffer.size());
		}
	}

	private void countLongLived(Account account, long bytes) {
		this.ledger.countLongLived(account, bytes);
		this.staying = plus(this.staying, account, bytes);
	}

	void charge(Account account, long bytes) {
		this.ledger.charge(account, bytes);
		this.open = plus(this.open, account, bytes);
	}

	/** Whether some bytes keep their own limits, a capacity, and every guarantee. */
	boolean fits(Map<Account, Long> wanted, Map<Account, Long> held, long capacity) {
		long spokenFor = this.accounts.stream()
			.mapToLong((account) -> Math.max(account.guaranteed,
					held.getOrDefault(account, 0L) + wanted.getOrDefault(account, 0L)))
			.sum();
		return wanted.isEmpty() || (this.accounts.stream().noneMatch((account) -> isOverLimit(account, wanted, held))
				&& sum(wanted) + sum(held) <= capacity && (isGuaranteed(wanted, held) || spokenFor <= capacity));
	}

	static boolean isOverLimit(Account account, Map<Account, Long> wanted, Map<Account, Long> held) {
		return wanted.containsKey(account) && wanted.get(account) + held.getOrDefault(account, 0L) > account.limit;
	}

	static boolean isGuaranteed(Map<Account, Long> wanted, Map<Account, Long> held) {
		return wanted.keySet()
			.stream()
			.allMatch((account) -> wanted.get(account) + held.getOrDefault(account, 0L) <= account.guaranteed);
	}

	/** An account with no bytes has no entry. */
	static Map<Account, Long> plus(Map<Account, Long> bytes, Account account, long more) {
		Map<Account, Long> sum = new HashMap<>(bytes);
		sum.merge(account, more, Long::sum);
		sum.remove(account, 0L);
		return sum;
	}

	static long sum(Map<Account, Long> bytes) {
		return bytes.values().stream().mapToLong(Long::longValue).sum();
	}

	<T> T any(List<T> things) {
		return things.get(this.random.nextInt(things.size()));
	}

	long anySize() {
		return 1 + this.random.nextInt(this.random.nextBoolean() ? 10 : 40);
	}

	long sometimesSmall(int oneIn) {
		return (this.random.nextInt(oneIn) == 0) ? anySize() : Long.MAX_VALUE;
	}

	record Model(Account account, Lanes lanes, RunCredit credit) {

	}

	record Run(Model model, long promised) {

	}

	private record Buffer(Account account, long size, boolean longLived) {

	}

}
