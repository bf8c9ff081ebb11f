package io.cudapool;

import java.util.Locale;

/**
 * Whether a device takes work.
 */
public enum DeviceState {

	/** Not used yet, so it has no context. */
	IDLE,

	READY,

	/** Takes no new work, and gives memory back as its work ends. */
	DRAINING,

	/** A sticky error ruined its context. Only a new process recovers it. */
	FAILED,

	/** Its {@link CudaPools} was closed. */
	CLOSED;

	/** The name as the endpoint spells it. */
	@Override
	public String toString() {
		return name().toLowerCase(Locale.ROOT);
	}

}
