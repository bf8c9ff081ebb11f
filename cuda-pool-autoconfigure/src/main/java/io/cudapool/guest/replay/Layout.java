package io.cudapool.guest.replay;

import java.util.Arrays;
import java.util.function.ObjIntConsumer;

import io.cudapool.error.Internal;
import io.cudapool.guest.OrtTensors;
import org.jspecify.annotations.Nullable;

/**
 * The types and dimensions of some tensors, as {@link OrtTensors} lays them out in a
 * block.
 */
@Internal
public final class Layout {

	private static final int HEAD = 3;

	final long[] words;

	Layout(long... words) {
		this.words = words;
	}

	static @Nullable Layout of(long[] values) {
		long[] words = OrtTensors.describe(values);
		return (words != null) ? new Layout(words) : null;
	}

	long bytes() {
		return this.words[0];
	}

	/** Gives each tensor's dimensions and ONNX element type, in order. */
	public void forEach(ObjIntConsumer<long[]> action) {
		int at = 1;
		while (at < this.words.length) {
			int end = at + HEAD + (int) this.words[at + 2];
			action.accept(Arrays.copyOfRange(this.words, at + HEAD, end), (int) this.words[at]);
			at = end;
		}
	}

	@Override
	public boolean equals(@Nullable Object other) {
		return other instanceof Layout layout && Arrays.equals(this.words, layout.words);
	}

	@Override
	public int hashCode() {
		return Arrays.hashCode(this.words);
	}

}
