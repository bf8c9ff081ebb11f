package io.cudapool.engine.memory;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Memory of any kind, as the leak tracker sees it.
 */
@Internal
public interface Tracked {

	/** As in {@link Leak#kind}. */
	String kind();

	long address();

	long size();

	boolean isOpen();

	boolean isLongLived();

	@Nullable String label();

	void close();

}
