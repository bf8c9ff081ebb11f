package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.List;

import io.cudapool.CudaStream;
import io.cudapool.DevicePool;
import io.cudapool.driver.Cleanup;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Tenants;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.memory.Models;
import org.jspecify.annotations.Nullable;

/**
 * What a model has in its pool, from before its session is created until after that is
 * closed.
 */
record Home(Backend backend, DevicePool pool, @Nullable String tenant, long timeoutNanos, CudaStream stream,
		SessionAllocator allocator, Models.Usage usage) {

	static Home open(Backend backend, DevicePool pool, String name, @Nullable String tenant, Duration timeout) {
		if (!pool.engine().lifecycle.context.isPrimary()) {
			throw new IllegalArgumentException(
					"ONNX Runtime works in a device's primary context, and the pool of device " + pool.id()
							+ " has another. Add the device without a context.");
		}
		CudaStream stream = pool.createStream();
		try {
			return new Home(backend, pool, tenant, Background.nanos(timeout), stream,
					SessionAllocator.join(backend, pool), pool.engine().models.add(name));
		}
		catch (RuntimeException | Error ex) {
			stream.close();
			throw ex;
		}
	}

	/** A tenant that is removed and added again has a new account. */
	Account account() {
		Tenants tenants = this.pool.engine().tenants;
		return (this.tenant != null) ? tenants.named(this.tenant) : tenants.anonymous;
	}

	void close() {
		Cleanup.each(List.<Runnable>of(() -> this.pool.engine().models.remove(this.usage),
				() -> this.allocator.leave(this.pool), this.stream::close), Runnable::run);
	}

}
