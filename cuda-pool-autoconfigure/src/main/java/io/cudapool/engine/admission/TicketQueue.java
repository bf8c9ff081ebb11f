package io.cudapool.engine.admission;

import java.util.SplittableRandom;
import java.util.function.Predicate;

import org.jspecify.annotations.Nullable;

/**
 * Tickets in order of arrival, which finds the first that passes a test without looking
 * at those that cost more than some size. It is a treap whose nodes know the smallest
 * size below them, so each operation takes logarithmic time.
 */
final class TicketQueue {

	private @Nullable Node root;

	void add(Ticket ticket) {
		this.root = insert(this.root, new Node(ticket));
	}

	/** Returns whether that was the last. */
	boolean remove(Ticket ticket) {
		this.root = remove(this.root, ticket);
		return this.root == null;
	}

	/** Looks no further than a last arrival. */
	@Nullable Ticket first(long size, long last, Predicate<Ticket> test) {
		return first(this.root, Math.max(0, size), last, test);
	}

	private static @Nullable Ticket first(@Nullable Node tree, long size, long last, Predicate<Ticket> test) {
		for (Node node = tree; node != null && node.smallest <= size; node = node.later) {
			Ticket earlier = first(node.earlier, size, last, test);
			if (earlier != null || node.ticket.arrival > last) {
				return earlier;
			}
			if (node.ticket.leastCost() <= size && test.test(node.ticket)) {
				return node.ticket;
			}
		}
		return null;
	}

	private static Node insert(@Nullable Node tree, Node node) {
		if (tree == null) {
			return node;
		}
		if (node.ticket.arrival < tree.ticket.arrival) {
			Node child = insert(tree.earlier, node);
			return (child.weight > tree.weight) ? child.with(child.earlier, tree.with(child.later, tree.later))
					: tree.with(child, tree.later);
		}
		Node child = insert(tree.later, node);
		return (child.weight > tree.weight) ? child.with(tree.with(tree.earlier, child.earlier), child.later)
				: tree.with(tree.earlier, child);
	}

	private static @Nullable Node remove(@Nullable Node tree, Ticket ticket) {
		if (tree == null) {
			return null;
		}
		if (ticket.arrival == tree.ticket.arrival) {
			return join(tree.earlier, tree.later);
		}
		return (ticket.arrival < tree.ticket.arrival) ? tree.with(remove(tree.earlier, ticket), tree.later)
				: tree.with(tree.earlier, remove(tree.later, ticket));
	}

	private static @Nullable Node join(@Nullable Node earlier, @Nullable Node later) {
		if (earlier == null || later == null) {
			return (earlier != null) ? earlier : later;
		}
		return (earlier.weight > later.weight) ? earlier.with(earlier.earlier, join(earlier.later, later))
				: later.with(join(earlier, later.earlier), later.later);
	}

	private static final class Node {

		private final Ticket ticket;

		private final long weight;

		private long smallest;

		private @Nullable Node earlier;

		private @Nullable Node later;

		Node(Ticket ticket) {
			this.ticket = ticket;
			this.weight = new SplittableRandom(ticket.arrival).nextLong();
			this.smallest = ticket.leastCost();
		}

		Node with(@Nullable Node left, @Nullable Node right) {
			this.earlier = left;
			this.later = right;
			this.smallest = Math.min(this.ticket.leastCost(), Math.min((left != null) ? left.smallest : Long.MAX_VALUE,
					(right != null) ? right.smallest : Long.MAX_VALUE));
			return this;
		}

	}

}
