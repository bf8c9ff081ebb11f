package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;

import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.admission.Lanes;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Models;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.stream.DeviceStream;
import org.jspecify.annotations.Nullable;

/**
 * What a model has in its pool, from before its session is created until that will run no
 * more.
 */
final class ModelContext implements Models.Figures {

	/** Allocations of this size stay outside a spillable model's group. */
	private static final long LARGEST_OUTSIDE = 1024;

	final Backend backend;

	final DevicePool pool;

	final GuestAccess device;

	final String name;

	final long timeoutNanos;

	final int concurrency;

	final Lanes lanes;

	final LaneThreads threads;

	final PeakEstimator peaks = new PeakEstimator();

	/** Null on a host without the bridge. */
	final @Nullable SessionAllocator allocator;

	final Models.Usage usage;

	/**
	 * The weights of a spillable model: what its creation leaves allocated. ONNX Runtime
	 * does not say which of that its runs write to, so the group's host copy is checked
	 * at each spill. Tiny pieces stay outside: the attention operators keep a cache in
	 * such, whose changes would each cost a new copy.
	 */
	volatile @Nullable Group weights;

	/** How long its last ordinary run took. */
	volatile long lastRunNanos;

	/** Set by the load, like the next two. Null if no run is ever replayed. */
	volatile @Nullable ReplayedModel replayed;

	/** Why that is. */
	volatile Models.Replays noReplays = Models.Replays.OFF;

	/** Whether its runs must keep away from other models' captures. */
	volatile boolean mayWaitForDevice;

	private final @Nullable String tenant;

	private final Map<Thread, Lane> caches = new ConcurrentHashMap<>();

	/**
	 * ONNX Runtime's, which last as long as the session and the threads that have run it.
	 */
	private final Map<Long, DeviceStream> streams = new ConcurrentHashMap<>();

	private volatile RunCredit credit;

	/**
	 * On the simulator, the block that stands for weights which ONNX Runtime keeps
	 * elsewhere.
	 */
	private volatile long standIn;

	ModelContext(Backend backend, DevicePool pool, String name, @Nullable String tenant, Duration timeout,
			int concurrency) {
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
		this.concurrency = concurrency;
		this.lanes = new Lanes(name, concurrency);
		this.threads = new LaneThreads(backend.hasBridge());
		this.allocator = backend.hasBridge() ? SessionAllocator.join(backend, pool) : null;
		this.usage = this.device.models().add(name, this);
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
			try {
				current = new RunCredit(this.device.account(this.tenant));
			}
			catch (IllegalArgumentException ex) {
				this.usage.failures.increment();
				throw ex;
			}
			this.credit = current;
		}
		return current;
	}

	/** The calling thread's. */
	Lane lane() {
		Lane lane = this.caches.get(Thread.currentThread());
		if (lane == null) {
			lane = new Lane(this.device, Objects.requireNonNull(this.allocator), this.credit);
			lane.start();
			this.caches.put(Thread.currentThread(), lane);
		}
		return lane;
	}

	DeviceStream stream(long handle) {
		return this.streams.computeIfAbsent(handle, this.device::stream);
	}

	/**
	 * The CPU leaves most weights where it read them. At the end of a load, this counts
	 * them as a GPU would.
	 */
	void countWeights(long fileBytes) {
		long missing = (this.backend.simulated() && this.allocator != null) ? fileBytes - lane().liveBytes() : 0;
		if (missing > 0) {
			this.standIn = Objects.requireNonNull(this.allocator).allocate(missing, 0);
		}
	}

	@Override
	public long workingBytes() {
		return this.caches.values().stream().mapToLong(Lane::liveBytes).sum() + replays().bytes();
	}

	@Override
	public long groupBytes() {
		Group group = this.weights;
		return (group != null && !group.isAway()) ? group.size() : 0;
	}

	@Override
	public long pinnedBytes() {
		ReplayedModel own = this.replayed;
		return (own != null) ? own.replays.pinnedBytes() : 0;
	}

	@Override
	public int lanes() {
		return this.lanes.width();
	}

	@Override
	public int mostLanes() {
		return this.concurrency;
	}

	@Override
	public int waiting() {
		return this.lanes.waiting();
	}

	@Override
	public Models.Replays replays() {
		ReplayedModel own = this.replayed;
		return (own != null) ? own.replays.figures() : this.noReplays;
	}

	/**
	 * Gives all its memory back, once its last run has ended. Its session may live on.
	 */
	void close() {
		ReplayedModel own = this.replayed;
		if (own != null) {
			Log.quietly("Dropping a model's graphs", own::close);
		}
		this.caches.values().forEach((lane) -> Log.quietly("Emptying a model's cache", lane::stop));
		this.streams.values()
			.forEach((stream) -> Log.quietly("Letting go of a model's stream", () -> this.device.forget(stream)));
		SessionAllocator joined = this.allocator;
		if (joined != null) {
			Log.quietly("Giving back a model's weights", () -> {
				joined.leave(this);
				joined.free(this.standIn, false);
			});
		}
		Group group = this.weights;
		if (group != null) {
			Log.quietly("Closing a model's spill group", group::close);
		}
		this.device.models().remove(this.usage, this);
	}

	/** Follows {@link #close}, and ends its threads. */
	void destroy(@Nullable OrtSession session) {
		// ONNX Runtime's destructors may end the process when CUDA fails under them.
		if (session != null && (this.backend.simulated() || this.pool.failure().isEmpty())) {
			this.threads.runAndWait(() -> {
				try {
					SessionAllocator.destroy(session);
				}
				catch (OrtException ex) {
					Log.at(Level.WARNING, "Closing the model " + Text.quote(this.name) + " failed", ex);
				}
			});
		}
		this.threads.close();
	}

}
