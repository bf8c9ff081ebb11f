package io.cudapool;

/**
 * Memory that a device can reach. Copies and kernel launches take any of it. Your own
 * types may implement it by way of a buffer that they hold.
 */
public interface DeviceMemory {

	/**
	 * The memory as plain bytes. Closing the result does not free it, unless this is that
	 * buffer itself.
	 */
	DeviceBuffer asBuffer();

	/**
	 * The device address of the first byte, or 0 when it is empty.
	 * @throws IllegalStateException once it is closed
	 */
	default long address() {
		return asBuffer().address();
	}

	default long sizeBytes() {
		return asBuffer().sizeBytes();
	}

}
