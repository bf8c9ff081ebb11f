package io.cudapool.actuate;

import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;

/**
 * What a write operation can do, and the values that each takes.
 */
enum Action {

	EMPTY_CACHE(0), TRIM(0, "4GiB"), RESET_STATS(0), LIMIT(1, "80%25"), RELEASE_THRESHOLD(1, "4GiB"), DRAIN(0),
	RESUME(0), RECORD(1, "100000"), SET_TENANT(3, "search", "2GiB", "40%25"), REMOVE_TENANT(1, "search"), SPILL(0);

	private final int required;

	/** How many values it takes at most. */
	private final int taken;

	/** Its values, as they are written in a URL. */
	private final String example;

	Action(int required, String... examples) {
		this.required = required;
		this.taken = examples.length;
		this.example = String.join("/", examples);
	}

	static Action named(String name) {
		return Arrays.stream(values())
			.filter((action) -> action.toString().equals(name))
			.findFirst()
			.orElseThrow(() -> new IllegalArgumentException("There is no action '" + name + "'. Use one of "
					+ Arrays.stream(values()).map(Action::toString).collect(Collectors.joining(", ")) + "."));
	}

	/** Refuses too few values, and values that the action has no use for. */
	void check(List<String> values) {
		String usage = ", as in " + this + "/" + this.example;
		if (values.size() < this.required) {
			throw new IllegalArgumentException(this + " needs "
					+ ((this == SET_TENANT) ? "a name, a guarantee and a limit" : "a value") + usage + ".");
		}
		if (values.size() > this.taken) {
			throw new IllegalArgumentException(this + " takes " + ((this.taken == 0) ? "no value" : "one value" + usage)
					+ ", but was given '" + String.join("/", values) + "'. Leave "
					+ ((this.taken == 0) ? "it" : "the rest") + " out.");
		}
	}

	/** Whether it changes the limit or the guarantees, which must fit together. */
	boolean changesBudgets() {
		return this == LIMIT || this == SET_TENANT || this == REMOVE_TENANT;
	}

	/** Whether a failed device cannot do it. */
	boolean needsSoundDevice() {
		return this == EMPTY_CACHE || this == TRIM || this == SPILL || this == DRAIN || this == RESUME;
	}

	@Override
	public String toString() {
		return name().toLowerCase(Locale.ROOT).replace('_', '-');
	}

}
