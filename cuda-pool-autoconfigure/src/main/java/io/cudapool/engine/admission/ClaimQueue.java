package io.cudapool.engine.admission;

import java.util.SplittableRandom;

import org.jspecify.annotations.Nullable;

/**
 * Claims in order of arrival, which finds the first that is no larger than some size
 * without looking at the others. It is a treap whose nodes know the smallest size below
 * them, so each operation takes logarithmic time.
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

	@Nullable Claim first() {
		return firstAtMost(Long.MAX_VALUE);
	}

	@Nullable Claim firstAtMost(long size) {
		Node node = this.root;
		while (node != null && node.smallest <= size) {
			if (node.earlier != null && node.earlier.smallest <= size) {
				node = node.earlier;
			}
			else if (node.claim.size() <= size) {
				return node.claim;
			}
			else {
				node = node.later;
			}
		}
		return null;
	}

	private static Node insert(@Nullable Node tree, Node node) {
		if (tree == null) {
			return node;
		}
		if (node.claim.arrival() < tree.claim.arrival()) {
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
		if (claim.arrival() == tree.claim.arrival()) {
			return join(tree.earlier, tree.later);
		}
		return (claim.arrival() < tree.claim.arrival()) ? tree.with(remove(tree.earlier, claim), tree.later)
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
			this.weight = new SplittableRandom(claim.arrival()).nextLong();
			this.smallest = claim.size();
		}

		Node with(@Nullable Node left, @Nullable Node right) {
			this.earlier = left;
			this.later = right;
			this.smallest = Math.min(this.claim.size(), Math.min((left != null) ? left.smallest : Long.MAX_VALUE,
					(right != null) ? right.smallest : Long.MAX_VALUE));
			return this;
		}

	}

}
