package io.cudapool.trace;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.stream.Stream;

import net.razorvine.pickle.Opcodes;
import net.razorvine.pickle.Pickler;
import org.jspecify.annotations.Nullable;

/**
 * Pickles a {@link Stream} as a list, one element at a time. That keeps little in memory,
 * and it suits PyTorch's viewer, which passes all the elements of one {@code APPENDS} as
 * the arguments of one JavaScript call and so overflows its stack on a long list.
 */
final class ViewerPickler extends Pickler {

	ViewerPickler() {
		super(true, false);
	}

	@Override
	public void save(@Nullable Object value) throws IOException {
		if (!(value instanceof Stream<?> elements)) {
			super.save(value);
			return;
		}
		this.out.write(Opcodes.EMPTY_LIST);
		try {
			elements.forEachOrdered(this::append);
		}
		catch (UncheckedIOException ex) {
			throw ex.getCause();
		}
	}

	private void append(Object element) {
		try {
			save(element);
			this.out.write(Opcodes.APPEND);
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

	/** Only the strings repeat, and remembering the rest would keep it all in memory. */
	@Override
	protected void writeMemo(Object value) throws IOException {
		if (value instanceof String) {
			super.writeMemo(value);
		}
	}

}
