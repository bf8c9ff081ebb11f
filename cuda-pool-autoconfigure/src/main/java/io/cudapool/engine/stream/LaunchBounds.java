package io.cudapool.engine.stream;

import java.util.regex.Matcher;
import java.util.regex.Pattern;

import io.cudapool.driver.Grid;
import org.jspecify.annotations.Nullable;

/**
 * The blocks that a kernel's PTX allows.
 *
 * @param most from {@code .maxntid}, which bounds only the product
 * @param required from {@code .reqntid}, which fixes each dimension
 */
record LaunchBounds(@Nullable Threads most, @Nullable Threads required) {

	private static final String DIMENSIONS = "\\s+(\\d{1,6})\\b(?:\\s*,\\s*(\\d{1,6})\\b)?(?:\\s*,\\s*(\\d{1,6})\\b)?";

	private static final Pattern MOST = Pattern.compile("\\.maxntid" + DIMENSIONS);

	private static final Pattern REQUIRED = Pattern.compile("\\.reqntid" + DIMENSIONS);

	/** Reads the directives between a kernel's parameters and its body. */
	static LaunchBounds parse(String directives) {
		return new LaunchBounds(Threads.find(MOST.matcher(directives)), Threads.find(REQUIRED.matcher(directives)));
	}

	/** Why a grid is forbidden, or null. */
	@Nullable String objectionTo(Grid grid) {
		if (this.required != null && !this.required.equals(Threads.of(grid))) {
			return "its PTX requires blocks of " + this.required + " threads (.reqntid), not " + Threads.of(grid);
		}
		if (this.most != null && Threads.of(grid).count() > this.most.count()) {
			return "its PTX allows " + this.most.count()
					+ " threads in a block (.maxntid, from __launch_bounds__), not " + Threads.of(grid);
		}
		return null;
	}

	/** The shape of a block. */
	record Threads(int x, int y, int z) {

		static Threads of(Grid grid) {
			return new Threads(grid.threadsX(), grid.threadsY(), grid.threadsZ());
		}

		private static @Nullable Threads find(Matcher directive) {
			return directive.find()
					? new Threads(dimension(directive, 1), dimension(directive, 2), dimension(directive, 3)) : null;
		}

		private static int dimension(Matcher directive, int group) {
			return (directive.group(group) != null) ? Integer.parseInt(directive.group(group)) : 1;
		}

		/** The product, capped so that it cannot overflow. */
		long count() {
			return Math.min((long) this.x * this.y, Integer.MAX_VALUE) * this.z;
		}

		@Override
		public String toString() {
			return this.x + " x " + this.y + " x " + this.z;
		}

	}

}
