package io.cudapool.guest.replay;

/** Says that a capture cannot be made now, through no fault of the model's. */
final class Postponed extends RuntimeException {

	private static final long serialVersionUID = 1;

	Postponed(String reason) {
		super(reason, null, false, false);
	}

}
