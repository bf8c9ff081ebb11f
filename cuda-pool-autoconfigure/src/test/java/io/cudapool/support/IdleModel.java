package io.cudapool.support;

import io.cudapool.engine.memory.Models;

/** A model that only appears in a device's figures. */
public record IdleModel(long workingBytes, long groupBytes, int lanes, int waiting) implements Models.Figures {

	public IdleModel() {
		this(0, 0, 1, 0);
	}

}
