package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.List;
import java.util.function.LongSupplier;

import io.cudapool.CudaStream;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.driver.Cleanup;
import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.admission.Lanes;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.Models;
import io.cudapool.engine.spill.Group;
import org.jspecify.annotations.Nullable;

/**
 * What a model has in its pool, from before its session is created until after that is
 * closed.
 */
final class ModelContext {

	/** Allocations of this size stay outside a spillable model's group. */
	private static final long LARGEST_OUTSIDE = 1024;

	final Backend backend;

	final DevicePool pool;

	final GuestAccess device;

	final String name;

	final long timeoutNanos;

	final Lanes lanes;

	final LaneThreads threads;

	final PeakEstimator peaks = new PeakEstimator();

	final CudaStream stream;

	final SessionAllocator allocator;

	final Models.Usage usage;

	/**
	 * The weights of a spillable model: what its creation leaves allocated. ONNX Runtime
	 * does not say which of that its runs write to, so the group's host copy is checked
	 * at each spill. Tiny pieces stay outside: the attention operators keep a cache in
	 * such, whose changes would each cost a new copy.
	 */
	@Nullable Group weights;

	private final @Nullable String tenant;

	private final LongSupplier residentBytes = () -> (this.weights != null && this.weights.isResident())
			? this.weights.size() : 0;

	private volatile RunCredit credit;

	ModelContext(Backend backend, DevicePool pool, String name, @Nullable String tenant, Duration timeout) {
		this.device = Internals.guests(pool);
		if (!this.device.lifecycle.context.isPrimary()) {
			throw new IllegalArgumentException(
					"ONNX Runtime works in a device's primary context, and the pool of device " + pool.id()
							+ " has another. Add the device without a context.");
		}
		this.backend = backend;
		this.pool = pool;
		this.name = name;
		this.tenant = tenant;
		this.timeoutNanos = Background.nanos(timeout);
		this.credit = new RunCredit(this.device.account(tenant));
		this.lanes = new Lanes(name);
		this.threads = new LaneThreads();
		this.stream = pool.createStream();
		try {
			this.allocator = SessionAllocator.join(backend, pool);
		}
		catch (RuntimeException | Error ex) {
			this.stream.close();
			throw ex;
		}
		this.usage = this.device.models().add(name);
		this.usage.groups.add(this.residentBytes);
	}

	void makeSpillable() {
		// Models may share a name, and groups may not.
		Group group = this.device.tryCreateGroup(this.name, credit().payer());
		for (int number = 2; group == null; number++) {
			group = this.device.tryCreateGroup(this.name + " (" + number + ")", credit().payer());
		}
		this.weights = group;
		group.checkCopyAtEachSpill();
	}

	/** The group that takes a load's allocation of that size, if any. */
	@Nullable Group groupFor(long bytes) {
		return (bytes > LARGEST_OUTSIDE) ? this.weights : null;
	}

	/** A tenant that is removed and added again has a new account. */
	RunCredit credit() {
		RunCredit current = this.credit;
		if (current.payer().isRemoved()) {
			current = new RunCredit(this.device.account(this.tenant));
			this.credit = current;
		}
		return current;
	}

	void close() {
		this.usage.groups.remove(this.residentBytes);
		Group group = this.weights;
		if (group != null) {
			Log.quietly("Closing a model's spill group", group::close);
		}
		Cleanup.each(List.<Runnable>of(this.threads::close, () -> this.device.models().remove(this.usage),
				() -> this.allocator.leave(this.pool), this.stream::close), Runnable::run);
	}

}
