package io.cudapool.autoconfigure;

import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;

import io.cudapool.CudaPools;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.simulated.SimulatedDriver;

/**
 * Finds a visible device by its ordinal, its UUID, or the start of its UUID as
 * {@code CUDA_VISIBLE_DEVICES} allows.
 */
final class DeviceNames {

	private final List<DeviceInfo> visible;

	private final boolean simulated;

	DeviceNames(CudaPools pools) {
		this.visible = pools.visibleDevices();
		this.simulated = pools.driver() instanceof SimulatedDriver;
	}

	int ordinal(String property, String name) {
		return ordinal(property, property, name);
	}

	/** For a name in a list, where its entry's full name is {@code key}. */
	int ordinal(String property, String key, String name) {
		String wanted = PropertyValues.text(name).toUpperCase(Locale.ROOT);
		List<DeviceInfo> matches = this.visible.stream()
			.filter((device) -> wanted.equals(Integer.toString(device.id()))
					|| (wanted.matches("(GPU|MIG)-.+") && device.uuid().toUpperCase(Locale.ROOT).startsWith(wanted)))
			.toList();
		List<DeviceInfo> exact = matches.stream().filter((device) -> device.uuid().equalsIgnoreCase(wanted)).toList();
		if (matches.size() == 1 || exact.size() == 1) {
			return (exact.isEmpty() ? matches : exact).get(0).id();
		}
		String choices = this.visible.stream()
			.map((device) -> device.id() + " (" + device.uuid() + ")")
			.collect(Collectors.joining(", "));
		throw new InvalidPropertyException(property, key, name,
				matches.isEmpty() ? "No such device is visible." : "The UUIDs of several devices start like this.",
				"Name a device by its ordinal or its UUID: " + choices + ". "
						+ (this.simulated ? "cuda.pool.simulated.count sets how many simulated devices there are."
								: "Ordinals count from 0 among the devices that CUDA_VISIBLE_DEVICES leaves."));
	}

}
