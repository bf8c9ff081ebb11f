package io.cudapool.engine.spill;

import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.TreeMap;
import java.util.stream.Stream;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.ByAccount;
import io.cudapool.engine.admission.Spillable.Place;
import io.cudapool.engine.admission.Spillable.Use;
import org.jspecify.annotations.Nullable;

/**
 * The resident groups that nobody holds, in the order in which they leave: least recently
 * used first, but all the <i>cold</i> ones before any <i>hot</i> one, so that a scan of
 * groups that are used once cannot push out those in steady use.
 * <p>
 * A group is hot once it is used again while it is resident, or if it comes back sooner
 * than the stalest hot group was last used. It is cold again when it leaves. The table's
 * lock guards all this.
 */
final class IdleGroups {

	/** Added to the place of a hot group. */
	private static final long HOT = 1L << 62;

	final ByAccount bytes = new ByAccount();

	/** The bytes of the resident groups that are held. */
	long heldBytes;

	private final NavigableMap<Long, Group> all = new TreeMap<>();

	private final Map<Account, NavigableMap<Long, Group>> byAccount = new HashMap<>();

	private @Nullable Standing latest;

	private long events;

	Iterable<Group> inOrder() {
		return walk(this.all);
	}

	Iterable<Group> inOrder(Account account) {
		return walk(this.byAccount.getOrDefault(account, Collections.emptyNavigableMap()));
	}

	/** Groups may be refiled during the walk. */
	private static Iterable<Group> walk(NavigableMap<Long, Group> groups) {
		return () -> Stream.iterate(groups.firstEntry(), Objects::nonNull, (last) -> groups.higherEntry(last.getKey()))
			.map(Map.Entry::getValue)
			.iterator();
	}

	/** Must follow every change of a group's state, size or holds. */
	void refile(Group group) {
		Standing standing = group.standing;
		if (standing.filedAt != 0) {
			this.all.remove(standing.filedAt);
			NavigableMap<Long, Group> own = Objects.requireNonNull(this.byAccount.get(group.account));
			own.remove(standing.filedAt);
			this.byAccount.remove(group.account, Map.of());
			this.bytes.add(group.account, -standing.filedBytes);
		}
		else {
			this.heldBytes -= standing.filedBytes;
		}
		boolean counts = group.state == Place.RESIDENT && !group.closed && group.stranded == 0;
		standing.filedBytes = counts ? group.size : 0;
		standing.filedAt = (counts && group.isIdle()) ? standing.place + (standing.hot ? HOT : 0) : 0;
		if (standing.filedAt != 0) {
			this.all.put(standing.filedAt, group);
			this.byAccount.computeIfAbsent(group.account, (account) -> new TreeMap<>()).put(standing.filedAt, group);
			this.bytes.add(group.account, standing.filedBytes);
		}
		else {
			this.heldBytes += standing.filedBytes;
		}
	}

	/** Filling a group is no use, and nor is one more copy straight after another. */
	void held(Group group, Use use) {
		Standing standing = group.standing;
		boolean returns = group.state == Place.AWAY;
		if (returns) {
			standing.hot = false;
			standing.fresh = true;
		}
		standing.place = ++this.events;
		if (use == Use.SCOPE || (use == Use.WORK && (returns || !standing.equals(this.latest)))) {
			Map.Entry<Long, Group> stalest = this.all.ceilingEntry(HOT);
			standing.hot = !standing.fresh
					|| (stalest != null && standing.lastUse > stalest.getValue().standing.lastUse);
			standing.fresh = false;
			standing.lastUse = standing.place;
		}
		this.latest = standing;
		refile(group);
	}

	/** One group's place in the order. Times are counted in events. */
	static final class Standing {

		private boolean hot;

		/** Whether it has not been used since it became resident. */
		private boolean fresh = true;

		private long lastUse;

		private long place;

		/** Its key among the idle groups, or 0. */
		private long filedAt;

		private long filedBytes;

	}

}
