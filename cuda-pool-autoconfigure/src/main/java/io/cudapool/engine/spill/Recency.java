package io.cudapool.engine.spill;

import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;

import org.jspecify.annotations.Nullable;

/**
 * The order in which resident groups leave: least recently used first, but all the
 * <i>cold</i> ones before any <i>hot</i> one, so that a scan of groups that are used once
 * cannot push out those in steady use.
 * <p>
 * A group is hot once it is used again while it is resident, or if it comes back sooner
 * than the stalest hot group was last used. It is cold again when it leaves. This has no
 * clock or lock of its own.
 *
 * @param <G> the groups
 */
final class Recency<G> {

	private final Set<G> cold = new LinkedHashSet<>();

	private final Set<G> hot = new LinkedHashSet<>();

	/** When each group was last used, counted in uses. Filling a group is no use. */
	private final Map<G, Long> lastUse = new HashMap<>();

	/** Those that have not been used since they became resident. */
	private final Set<G> fresh = new HashSet<>();

	private @Nullable G latest;

	private long uses;

	void arrived(G group) {
		this.cold.add(group);
		this.fresh.add(group);
	}

	void left(G group) {
		this.cold.remove(group);
		this.hot.remove(group);
		this.fresh.remove(group);
	}

	void forget(G group) {
		left(group);
		this.lastUse.remove(group);
		this.latest = null;
	}

	/** Notes an allocation in a resident group. */
	void filled(G group) {
		Set<G> own = this.hot.contains(group) ? this.hot : this.cold;
		own.remove(group);
		own.add(group);
		this.latest = group;
	}

	/**
	 * Notes a use of a resident group.
	 * @param separate whether it counts even straight after another, as a scope does and
	 * one more copy does not
	 */
	void used(G group, boolean separate) {
		if (!separate && group.equals(this.latest)) {
			return;
		}
		this.latest = group;
		Long before = this.lastUse.put(group, ++this.uses);
		boolean again = !this.fresh.remove(group);
		boolean soon = before != null && !this.hot.isEmpty()
				&& before > this.lastUse.getOrDefault(this.hot.iterator().next(), 0L);
		this.cold.remove(group);
		this.hot.remove(group);
		((again || soon) ? this.hot : this.cold).add(group);
	}

	/** The resident groups, those to leave first at the start. */
	List<G> order() {
		return Stream.concat(this.cold.stream(), this.hot.stream()).toList();
	}

}
