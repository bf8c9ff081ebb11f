package io.cudapool.guest.replay;

/** Says that a shape is not worth a graph, which is no sign that others will fail. */
final class Unfit extends RuntimeException {

	private static final long serialVersionUID = 1;

	Unfit(String reason) {
		super(reason, null, false, false);
	}

}
