package io.cudapool.actuate;

import java.util.Arrays;
import java.util.Locale;
import java.util.stream.Collectors;

import org.jspecify.annotations.Nullable;

/**
 * What a write operation can do, and the value that each takes.
 */
enum Action {

	EMPTY_CACHE(null), TRIM("4GiB"), RESET_STATS(null), LIMIT("80%25"), RELEASE_THRESHOLD("4GiB"), DRAIN(null),
	RESUME(null), RECORD("100000");

	/** A value as it is written in a URL; null if the action takes none. */
	private final @Nullable String example;

	Action(@Nullable String example) {
		this.example = example;
	}

	static Action named(String name) {
		return Arrays.stream(values())
			.filter((action) -> action.toString().equals(name))
			.findFirst()
			.orElseThrow(() -> new IllegalArgumentException("There is no action '" + name + "'. Use one of "
					+ Arrays.stream(values()).map(Action::toString).collect(Collectors.joining(", ")) + "."));
	}

	/** Refuses a value that the action has no use for. */
	void checkUnused(@Nullable String value) {
		if (value != null && this.example == null) {
			throw new IllegalArgumentException(this + " takes no value, but was given '" + value + "'. Leave it out.");
		}
	}

	String require(@Nullable String value) {
		if (value == null) {
			throw new IllegalArgumentException(this + " needs a value, as in " + this + "/" + this.example + ".");
		}
		return value;
	}

	@Override
	public String toString() {
		return name().toLowerCase(Locale.ROOT).replace('_', '-');
	}

}
