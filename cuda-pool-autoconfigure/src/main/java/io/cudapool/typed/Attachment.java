package io.cudapool.typed;

import io.cudapool.driver.Cuda;

/**
 * Who may touch managed memory. It is a promise that matters only on a device without
 * concurrent managed access, such as any under Windows.
 */
public enum Attachment {

	/** Any stream of any device. */
	GLOBAL,

	/** The host alone. */
	HOST,

	/** One stream, and the host while that is idle. Only by attaching to that stream. */
	SINGLE;

	/** The {@code CUmemAttach_flags} value. */
	public int flags() {
		return switch (this) {
			case GLOBAL -> Cuda.ATTACH_GLOBAL;
			case HOST -> Cuda.ATTACH_HOST;
			case SINGLE -> Cuda.ATTACH_SINGLE;
		};
	}

}
