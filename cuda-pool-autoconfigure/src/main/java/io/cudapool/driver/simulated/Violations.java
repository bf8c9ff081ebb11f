package io.cudapool.driver.simulated;

import java.util.ArrayList;
import java.util.List;

/** The log of misuse that a real driver would let corrupt data in silence. */
final class Violations {

	private static final int MAX_KEPT = 1000;

	private final List<String> messages = new ArrayList<>();

	/** Logs a violation and answers the exception to throw. */
	IllegalStateException add(String message) {
		if (this.messages.size() < MAX_KEPT) {
			this.messages.add(message);
		}
		return new IllegalStateException(message);
	}

	List<String> list() {
		return List.copyOf(this.messages);
	}

}
