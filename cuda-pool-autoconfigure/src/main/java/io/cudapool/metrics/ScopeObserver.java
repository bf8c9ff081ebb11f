package io.cudapool.metrics;

import java.math.BigDecimal;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArraySet;
import java.util.concurrent.TimeUnit;

import io.cudapool.CudaPools;
import io.cudapool.engine.base.Observer;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication.Type;

/**
 * Turns what the core says of a scope into a Micrometer observation.
 */
final class ScopeObserver implements Observer {

	static final String NAME = "cuda.pool.scope";

	/**
	 * Told when a scope outlasts its tenant, or a run its model. Empty until one of those
	 * has gone.
	 */
	final Set<ScopeTimers> timers = new CopyOnWriteArraySet<>();

	private final CudaPools pools;

	private final ObservationRegistry registry;

	ScopeObserver(CudaPools pools, ObservationRegistry registry) {
		this.pools = pools;
		this.registry = registry;
	}

	@Override
	public @Nullable Watch begin(Type type, int device, String tenant, @Nullable String label) {
		// Asked each time, since a registry is a no-op until it gains a handler.
		if (this.registry.isNoop()) {
			return null;
		}
		Observation observation = Observation.createNotStarted(NAME, this.registry);
		if (observation.isNoop()) {
			return null;
		}
		String model = (type == Type.MODEL) ? label : null;
		// Prometheus needs the same keys on every timer of a name.
		observation.contextualName((type == Type.MODEL) ? "cuda model run" : "cuda scope")
			.lowCardinalityKeyValue("type", type.name().toLowerCase(Locale.ROOT))
			.lowCardinalityKeyValue("device", deviceTag(device))
			.lowCardinalityKeyValue("tenant", Meters.tenantTag(tenant))
			.lowCardinalityKeyValue("model", (model != null) ? model : "none");
		if (label != null) {
			observation.highCardinalityKeyValue("label", label);
		}
		return new Started(this, observation.start(), tenant, model);
	}

	private static String deviceTag(int device) {
		return Integer.toString(device);
	}

	private void afterEnd(int device, String tenant, @Nullable String model) {
		if (model != null) {
			this.timers.forEach((each) -> each.removeIfClosed(device, model));
		}
		if (!tenant.isEmpty() && !this.timers.isEmpty() && !ScopeTimers.has(this.pools, deviceTag(device), tenant)) {
			this.timers.forEach((each) -> each.remove(tenant));
		}
	}

	private record Started(ScopeObserver observer, Observation observation, String tenant,
			@Nullable String model) implements Watch {

		@Override
		public Runnable enter() {
			return this.observation.openScope()::close;
		}

		@Override
		public void end(int device, long waitedNanos, @Nullable Throwable failure) {
			try {
				this.observation.lowCardinalityKeyValue("device", deviceTag(device))
					.highCardinalityKeyValue("waited.ms",
							BigDecimal.valueOf(TimeUnit.NANOSECONDS.toMicros(waitedNanos), 3).toPlainString());
				if (failure != null) {
					this.observation.error(failure);
				}
			}
			finally {
				this.observation.stop();
				this.observer.afterEnd(device, this.tenant, this.model);
			}
		}

	}

}
