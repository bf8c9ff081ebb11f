package io.cudapool.actuate;

import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Map;

import io.cudapool.error.Internal;

import org.springframework.boot.actuate.endpoint.annotation.ReadOperation;
import org.springframework.boot.actuate.endpoint.annotation.WriteOperation;
import org.springframework.boot.actuate.endpoint.jmx.annotation.EndpointJmxExtension;

/**
 * The endpoint's operations as a JMX console lists them, each under its own name.
 *
 * @hidden
 */
@Internal
@EndpointJmxExtension(endpoint = CudaPoolEndpoint.class)
public class CudaPoolJmxExtension {

	private final CudaPoolEndpoint endpoint;

	public CudaPoolJmxExtension(CudaPoolEndpoint endpoint) {
		this.endpoint = endpoint;
	}

	@ReadOperation
	public Map<String, Object> blocks(String device, int offset, int limit) {
		return this.endpoint.blocks(device, offset, limit);
	}

	@ReadOperation
	public String log(String device) {
		return this.endpoint.log(device).toString(StandardCharsets.UTF_8);
	}

	/** The snapshot in Base64, since Boot passes JMX answers on as JSON would. */
	@ReadOperation
	public String snapshot(String device) {
		return Base64.getEncoder().encodeToString(this.endpoint.snapshot(device).toByteArrayUnsafe());
	}

	@WriteOperation
	public Map<String, Object> record(String device, int events) {
		return this.endpoint.perform(device, Action.RECORD, Integer.toString(events));
	}

	@WriteOperation
	public Map<String, Object> emptyCache(String device) {
		return this.endpoint.perform(device, Action.EMPTY_CACHE);
	}

	@WriteOperation
	public Map<String, Object> spill(String device) {
		return this.endpoint.perform(device, Action.SPILL);
	}

	@WriteOperation
	public Map<String, Object> trim(String device) {
		return this.endpoint.perform(device, Action.TRIM);
	}

	@WriteOperation
	public Map<String, Object> trimTo(String device, String size) {
		return this.endpoint.perform(device, Action.TRIM, size);
	}

	@WriteOperation
	public Map<String, Object> resetStats(String device) {
		return this.endpoint.perform(device, Action.RESET_STATS);
	}

	@WriteOperation
	public Map<String, Object> limit(String device, String size) {
		return this.endpoint.perform(device, Action.LIMIT, size);
	}

	@WriteOperation
	public Map<String, Object> releaseThreshold(String device, String size) {
		return this.endpoint.perform(device, Action.RELEASE_THRESHOLD, size);
	}

	@WriteOperation
	public Map<String, Object> drain(String device) {
		return this.endpoint.perform(device, Action.DRAIN);
	}

	@WriteOperation
	public Map<String, Object> resume(String device) {
		return this.endpoint.perform(device, Action.RESUME);
	}

	@WriteOperation
	public Map<String, Object> setTenant(String device, String name, String guaranteed, String limit) {
		return this.endpoint.perform(device, Action.SET_TENANT, name, guaranteed, limit);
	}

	@WriteOperation
	public Map<String, Object> removeTenant(String device, String name) {
		return this.endpoint.perform(device, Action.REMOVE_TENANT, name);
	}

}
