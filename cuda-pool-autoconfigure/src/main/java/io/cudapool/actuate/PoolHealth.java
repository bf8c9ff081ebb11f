package io.cudapool.actuate;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.DeviceState;

/**
 * The pools' health, in no Boot version's types. It is down when a device has failed and
 * at no other time: a restart would not help a pool that is full or draining. Reading it
 * takes no lock, so a probe is answered however busy the pools are.
 */
record PoolHealth(String status, Map<String, Object> details) {

	static PoolHealth of(CudaPools pools) {
		List<Integer> failed = new ArrayList<>();
		List<Map<String, Object>> devices = new ArrayList<>();
		for (DevicePool pool : pools.pools()) {
			DeviceState state = pool.state();
			Map<String, Object> device = new LinkedHashMap<>();
			device.put("id", pool.id());
			device.put("name", pool.device().name());
			device.put("state", state.toString());
			pool.failure().ifPresent((cause) -> {
				failed.add(pool.id());
				device.put("error", String.valueOf(cause.getMessage()));
			});
			devices.add(device);
		}
		Map<String, Object> details = new LinkedHashMap<>();
		details.put("driver", pools.driver().name());
		details.put("devices", devices);
		details.put("failedDevices", failed);
		return new PoolHealth(failed.isEmpty() ? "UP" : "DOWN", details);
	}

}
