package io.cudapool.autoconfigure;

import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;

import io.cudapool.CudaPools;
import io.cudapool.Internals;
import org.jspecify.annotations.Nullable;

import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.boot.availability.LivenessState;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.context.ApplicationListener;

/**
 * Breaks the application's liveness within a second of a device's failure, since only a
 * new process recovers the device. If someone declares the application live again, as
 * Boot does at the end of start-up, it is broken again.
 */
final class LivenessWatch
		implements SmartInitializingSingleton, DisposableBean, ApplicationListener<AvailabilityChangeEvent<?>> {

	private final CudaPools pools;

	private final ApplicationEventPublisher publisher;

	private final AtomicBoolean published = new AtomicBoolean();

	private @Nullable Future<?> checks;

	LivenessWatch(CudaPools pools, ApplicationEventPublisher publisher) {
		this.pools = pools;
		this.publisher = publisher;
	}

	@Override
	public void afterSingletonsInstantiated() {
		this.checks = Internals.everySecond(this.pools, this::check);
	}

	void check() {
		this.pools.pools().stream().flatMap((pool) -> pool.failure().stream()).findFirst().ifPresent((cause) -> {
			if (!this.published.getAndSet(true)) {
				AvailabilityChangeEvent.publish(this.publisher, cause, LivenessState.BROKEN);
			}
		});
	}

	@Override
	public void onApplicationEvent(AvailabilityChangeEvent<?> event) {
		if (event.getState() == LivenessState.CORRECT) {
			this.published.set(false);
		}
	}

	@Override
	public void destroy() {
		if (this.checks != null) {
			this.checks.cancel(false);
		}
	}

}
