package io.cudapool.heap;

import java.util.List;
import java.util.stream.Stream;

/**
 * How many addresses a paged heap reserves for each arena. Spare ones keep a request from
 * failing for want of a gap while there are pages for it.
 *
 * @param small the bytes for small blocks
 * @param large the bytes for large blocks
 * @param largestLimit the highest limit that they serve
 */
record AddressPlan(long small, long large, long largestLimit) {

	/**
	 * The plans to try, largest first: one for the whole device, and then ever tighter
	 * ones for the limit. Both sizes are whole pages.
	 */
	static List<AddressPlan> ladder(long device, long limit) {
		AddressPlan whole = new AddressPlan(2 * device, 8 * device, Long.MAX_VALUE);
		Stream<AddressPlan> smaller = Stream.of(of(2 * limit, 8 * limit), of(2 * limit, 4 * limit),
				of(limit, 2 * limit));
		return Stream.concat(Stream.of(whole), smaller.filter((plan) -> plan.bytes() < whole.bytes())).toList();
	}

	private static AddressPlan of(long small, long large) {
		return new AddressPlan(small, large, Math.min(small, large / 2));
	}

	long bytes() {
		return this.small + this.large;
	}

}
