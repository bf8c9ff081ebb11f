package io.cudapool.support;

import io.cudapool.engine.memory.Models;

/** A model that only appears in a device's figures. */
public record IdleModel(long workingBytes, long groupBytes, int lanes, int waiting,
		Models.Replays replays) implements Models.Figures {

	public IdleModel(long workingBytes, long groupBytes, int lanes, int waiting) {
		this(workingBytes, groupBytes, lanes, waiting, Models.Replays.OFF);
	}

	public IdleModel() {
		this(0, 0, 1, 0);
	}

}
