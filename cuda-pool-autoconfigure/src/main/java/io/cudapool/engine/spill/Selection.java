package io.cudapool.engine.spill;

import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.ByAccount;
import io.cudapool.engine.admission.Evictor.Shortfall;

/**
 * One choice of the groups that make up a shortfall, least recently used first. It looks
 * no further than it must, and lives for one call under the table's lock.
 */
final class Selection {

	final Set<Group> chosen = new LinkedHashSet<>();

	/** What those that may not be dropped will take on the host. */
	long hostBytes;

	private final Shortfall shortfall;

	/** The bytes of the chosen groups. */
	private final ByAccount gone = new ByAccount();

	private final GroupTable table;

	Selection(GroupTable table, Shortfall shortfall) {
		this.table = table;
		this.shortfall = shortfall;
	}

	/** Whether all the idle groups, and that many bytes more, could be enough. */
	boolean isWithinReach(long more) {
		return this.table.idle.bytes.total() + this.table.freeing.total() + more >= lacking()
				&& this.shortfall.ofOwn().parts.keySet()
					.stream()
					.allMatch((account) -> this.table.idle.bytes.of(account) + this.table.freeing.of(account)
							+ more >= lacking(account));
	}

	/**
	 * Chooses more of the idle groups that pass a test, and returns whether it has
	 * enough. Others' groups stay while the asker's own limit would hold it up anyway.
	 * @param freeing what else counts as gone
	 */
	boolean fill(Predicate<Group> test, ByAccount freeing) {
		for (Account account : this.shortfall.ofOwn().parts.keySet()) {
			if (!takeUntil(this.table.idle.inOrder(account), test, () -> lacking(account) <= freeing.of(account))) {
				return false;
			}
		}
		return takeUntil(this.table.idle.inOrder(), test, () -> lacking() <= freeing.total());
	}

	private boolean takeUntil(Iterable<Group> groups, Predicate<Group> test, BooleanSupplier enough) {
		for (Iterator<Group> next = groups.iterator(); next.hasNext() && !enough.getAsBoolean();) {
			offer(next.next(), test);
		}
		return enough.getAsBoolean();
	}

	/** Chooses a group if it would help, takes from no guarantee, and passes a test. */
	void offer(Group group, Predicate<Group> test) {
		Account account = group.account;
		boolean helps = this.shortfall.ofOwn().of(account) > 0
				|| this.shortfall.inAll() > this.shortfall.ofOwn().total();
		if (helps && !this.chosen.contains(group) && !this.shortfall.spared().contains(group)
				&& (this.shortfall.asking().contains(account)
						|| account.isBeyondGuaranteeWithout(this.table.leaving.of(account) + this.gone.of(account)))
				&& test.test(group)) {
			this.chosen.add(group);
			this.gone.add(account, group.size);
			this.hostBytes += group.mayBeDropped() ? 0 : group.size;
		}
	}

	private long lacking() {
		return this.shortfall.inAll() - this.table.leaving.total() - this.gone.total();
	}

	private long lacking(Account account) {
		return this.shortfall.ofOwn().of(account) - this.table.leaving.of(account) - this.gone.of(account);
	}

}
