package io.cudapool.driver.simulated;

import io.cudapool.driver.Cuda;
import org.jspecify.annotations.Nullable;

/** A range of addresses with storage behind it: an allocation or a mapping. */
final class Region {

	final long address;

	final long bytes;

	final Storage storage;

	final long storageOffset;

	/** The device that holds the bytes, or -1 for host and managed memory. */
	final int owner;

	/** Each device's {@code Cuda.ACCESS_*} flags. A pool's regions share the array. */
	final int[] access;

	/** The logical time of the call that made it. */
	final long since;

	/** The {@code Cuda.ATTACH_*} state, which matters for managed memory only. */
	int attachment = Cuda.ATTACH_GLOBAL;

	@Nullable Stream attachedTo;

	Region(long address, long bytes, Storage storage, long storageOffset, int owner, int[] access, long since) {
		this.address = address;
		this.bytes = bytes;
		this.storage = storage;
		this.storageOffset = storageOffset;
		this.owner = owner;
		this.access = access;
		this.since = since;
	}

	long end() {
		return this.address + this.bytes;
	}

	long offsetOf(long at) {
		return this.storageOffset + at - this.address;
	}

}
