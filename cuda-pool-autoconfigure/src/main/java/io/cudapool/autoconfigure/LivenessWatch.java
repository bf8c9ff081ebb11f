package io.cudapool.autoconfigure;

import java.util.concurrent.Future;

import io.cudapool.CudaPools;
import io.cudapool.Internals;
import org.jspecify.annotations.Nullable;

import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.boot.availability.ApplicationAvailability;
import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.boot.availability.LivenessState;
import org.springframework.context.ApplicationEventPublisher;

/**
 * Breaks the application's liveness within a second of a device's failure, since only a
 * new process recovers the device. If someone declares the application live again, as
 * Boot does at the end of start-up, it is broken again.
 */
final class LivenessWatch implements SmartInitializingSingleton, DisposableBean {

	private final CudaPools pools;

	private final ApplicationEventPublisher publisher;

	private final ObjectProvider<ApplicationAvailability> availability;

	private @Nullable Future<?> checks;

	LivenessWatch(CudaPools pools, ApplicationEventPublisher publisher,
			ObjectProvider<ApplicationAvailability> availability) {
		this.pools = pools;
		this.publisher = publisher;
		this.availability = availability;
	}

	@Override
	public void afterSingletonsInstantiated() {
		this.checks = Internals.watchers(this.pools).everySecond(this::check);
	}

	void check() {
		this.pools.pools().stream().flatMap((pool) -> pool.failure().stream()).findFirst().ifPresent((cause) -> {
			ApplicationAvailability state = this.availability.getIfUnique();
			if (state != null && state.getState(LivenessState.class) != LivenessState.BROKEN) {
				AvailabilityChangeEvent.publish(this.publisher, cause, LivenessState.BROKEN);
			}
		});
	}

	@Override
	public void destroy() {
		if (this.checks != null) {
			this.checks.cancel(false);
		}
	}

}
