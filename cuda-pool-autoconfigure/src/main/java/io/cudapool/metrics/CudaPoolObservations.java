package io.cudapool.metrics;

import java.util.concurrent.atomic.AtomicReference;

import io.cudapool.CudaPools;
import io.cudapool.Internals;
import io.cudapool.engine.base.Observer;
import io.micrometer.observation.ObservationRegistry;
import org.jspecify.annotations.Nullable;

/**
 * Makes each scope, and each run of a model, a {@code cuda.pool.scope} observation, so
 * that it appears in its caller's trace. Closing ends that.
 */
public final class CudaPoolObservations implements AutoCloseable {

	private final AtomicReference<@Nullable Observer> place;

	private final Observer observer;

	private CudaPoolObservations(CudaPools pools, ObservationRegistry registry) {
		this.place = Internals.watchers(pools).observer();
		this.observer = new ScopeObserver(pools, registry);
	}

	/**
	 * Observes the scopes that begin from now on. The pools report to one registry, so
	 * this replaces an earlier one.
	 */
	public static CudaPoolObservations start(CudaPools pools, ObservationRegistry registry) {
		CudaPoolObservations observations = new CudaPoolObservations(pools, registry);
		observations.place.set(ObservationRegistry.NOOP.equals(registry) ? null : observations.observer);
		return observations;
	}

	@Override
	public void close() {
		this.place.compareAndSet(this.observer, null);
	}

}
