package io.cudapool.engine.admission;

/**
 * A request, as the {@link Policy} sees it.
 *
 * @param arrival rises with each claim, and is never the same twice
 */
record Claim(Account account, long size, Rank rank, long arrival) {

	enum Rank {

		/** Its maker holds memory already, and gives it all back once served. */
		HOLDER, NEWCOMER,
		/** Does not queue: takes what is free, and holds nobody up. */
		PASSER

	}

}
