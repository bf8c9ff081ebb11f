package io.cudapool.engine.admission;

import java.util.SplittableRandom;
import java.util.function.Predicate;

import org.jspecify.annotations.Nullable;

/**
 * Claims in order of arrival, which finds the first that passes a test without looking at
 * those that cost more than some size. It is a treap whose nodes know the smallest size
 * below them, so each operation takes logarithmic time.
 */
final class ClaimQueue {

	private @Nullable Node root;

	boolean isEmpty() {
		return this.root == null;
	}

	void add(Claim claim) {
		this.root = insert(this.root, new Node(claim));
	}

	void remove(Claim claim) {
		this.root = remove(this.root, claim);
	}

	/** Looks no further than a last arrival. */
	@Nullable Claim first(long size, long last, Predicate<Claim> test) {
		return first(this.root, Math.max(0, size), last, test);
	}

	private static @Nullable Claim first(@Nullable Node tree, long size, long last, Predicate<Claim> test) {
		for (Node node = tree; node != null && node.smallest <= size; node = node.later) {
			Claim earlier = first(node.earlier, size, last, test);
			if (earlier != null || node.claim.arrival > last) {
				return earlier;
			}
			if (node.claim.leastCost() <= size && test.test(node.claim)) {
				return node.claim;
			}
		}
		return null;
	}

	private static Node insert(@Nullable Node tree, Node node) {
		if (tree == null) {
			return node;
		}
		if (node.claim.arrival < tree.claim.arrival) {
			Node child = insert(tree.earlier, node);
			return (child.weight > tree.weight) ? child.with(child.earlier, tree.with(child.later, tree.later))
					: tree.with(child, tree.later);
		}
		Node child = insert(tree.later, node);
		return (child.weight > tree.weight) ? child.with(tree.with(tree.earlier, child.earlier), child.later)
				: tree.with(tree.earlier, child);
	}

	private static @Nullable Node remove(@Nullable Node tree, Claim claim) {
		if (tree == null) {
			return null;
		}
		if (claim.arrival == tree.claim.arrival) {
			return join(tree.earlier, tree.later);
		}
		return (claim.arrival < tree.claim.arrival) ? tree.with(remove(tree.earlier, claim), tree.later)
				: tree.with(tree.earlier, remove(tree.later, claim));
	}

	private static @Nullable Node join(@Nullable Node earlier, @Nullable Node later) {
		if (earlier == null || later == null) {
			return (earlier != null) ? earlier : later;
		}
		return (earlier.weight > later.weight) ? earlier.with(earlier.earlier, join(earlier.later, later))
				: later.with(join(earlier, later.earlier), later.later);
	}

	private static final class Node {

		private final Claim claim;

		private final long weight;

		private long smallest;

		private @Nullable Node earlier;

		private @Nullable Node later;

		Node(Claim claim) {
			this.claim = claim;
			this.weight = new SplittableRandom(claim.arrival).nextLong();
			this.smallest = claim.leastCost();
		}

		Node with(@Nullable Node left, @Nullable Node right) {
			this.earlier = left;
			this.later = right;
			this.smallest = Math.min(this.claim.leastCost(), Math.min((left != null) ? left.smallest : Long.MAX_VALUE,
					(right != null) ? right.smallest : Long.MAX_VALUE));
			return this;
		}

	}

}
