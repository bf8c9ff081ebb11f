package io.cudapool.driver.simulated;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceInfo;

/** One device: its capabilities, its health and how much of its memory is taken. */
final class Device {

	static final long GRANULARITY = 2L << 20;

	final int id;

	final DeviceInfo info;

	long allocatedBytes;

	long occupiedBytes;

	/** The error that has ruined it, or 0. */
	int failure;

	boolean everHadContext;

	Device(DeviceInfo info) {
		this.id = info.id();
		this.info = info;
	}

	long freeBytes() {
		return Math.max(0, this.info.totalBytes() - this.occupiedBytes - this.allocatedBytes);
	}

	void checkRoom(long bytes) {
		if (bytes < 0 || bytes > freeBytes()) {
			throw new Refusal(Cuda.ERROR_OUT_OF_MEMORY, Long.toUnsignedString(bytes) + " bytes wanted, but device "
					+ this.id + " has " + freeBytes() + " free");
		}
	}

	void take(long bytes) {
		checkRoom(bytes);
		this.allocatedBytes += bytes;
	}

	void checkHealthy() {
		if (this.failure != 0) {
			throw new Refusal(this.failure, "injected sticky error on device " + this.id);
		}
	}

}
