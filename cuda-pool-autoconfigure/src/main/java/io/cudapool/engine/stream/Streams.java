package io.cudapool.engine.stream;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicReferenceArray;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.Cuda;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.stream.DeviceStream.Kind;
import io.cudapool.error.Internal;
import io.cudapool.heap.Heap;
import io.cudapool.order.Events;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Makes, borrows, lends and destroys one device's streams.
 */
@Internal
public final class Streams {

	/** Twice the kernels that a GPU runs at once. Beyond this many, scopes share. */
	private static final int MOST_LENT = 256;

	private final Lifecycle device;

	private final Heap heap;

	private final Events events;

	public final DeviceStream defaultStream;

	/** The streams that the pool made, by handle. */
	private final Map<Long, DeviceStream> made = new ConcurrentHashMap<>();

	private final Map<Long, DeviceStream> permanent = new ConcurrentHashMap<>();

	private final AtomicReferenceArray<@Nullable DeviceStream> lent = new AtomicReferenceArray<>(MOST_LENT);

	private final AtomicIntegerArray borrowers = new AtomicIntegerArray(MOST_LENT);

	private final AtomicInteger scopes = new AtomicInteger();

	public Streams(Lifecycle device, Heap heap, Events events) {
		this.device = device;
		this.heap = heap;
		this.events = events;
		this.defaultStream = new DeviceStream(device, heap, new Timeline(events, Cuda.STREAM_DEFAULT, false),
				Kind.DEFAULT, null, null, this::destroy);
		heap.attach(this.defaultStream.cache);
	}

	public DeviceStream create(Kind kind) {
		this.device.requireSound();
		this.events.collectIfDue();
		DeviceStream stream = this.device.context.call((driver) -> {
			DeviceStream created = wrap(new Timeline(this.events, driver.createStream(), false), kind, null);
			// Inside the call, which a shutdown waits for.
			this.made.put(created.handle, created);
			return created;
		});
		this.heap.attach(stream.cache);
		return stream;
	}

	public DeviceStream borrow(long handle) {
		this.device.requireSound();
		if (handle == Cuda.STREAM_DEFAULT || handle == Cuda.STREAM_LEGACY) {
			return this.defaultStream;
		}
		if (this.made.containsKey(handle)) {
			throw new IllegalArgumentException("The pool made this stream. Use the CudaStream that it came from.");
		}
		this.events.collectIfDue();
		long id = identify(handle);
		Timeline timeline = new Timeline(this.events, handle, true);
		return wrap(timeline, Kind.BORROWED, new StreamGuard(this.device, timeline, id));
	}

	/** The stream of a library that keeps it until {@link #forget}. */
	public DeviceStream adopt(long handle) {
		if (handle == Cuda.STREAM_DEFAULT || handle == Cuda.STREAM_LEGACY) {
			return this.defaultStream;
		}
		DeviceStream known = this.permanent.get(handle);
		known = (known != null) ? known : this.made.get(handle);
		return (known != null) ? known : adoptNew(handle);
	}

	private DeviceStream adoptNew(long handle) {
		this.device.requireSound();
		identify(handle);
		DeviceStream created = wrap(new Timeline(this.events, handle, false), Kind.PERMANENT, null);
		this.heap.attach(created.cache);
		DeviceStream rival = this.permanent.putIfAbsent(handle, created);
		if (rival == null) {
			return created;
		}
		this.heap.detach(created.cache);
		return rival;
	}

	/**
	 * Lets go of an adopted stream whose work has ended, so that its library can destroy
	 * it.
	 */
	public void forget(DeviceStream stream) {
		if (this.permanent.remove(stream.handle, stream)) {
			stream.timeline.abandon();
			this.heap.detach(stream.cache);
		}
	}

	/** Checks that the pool can order a foreign stream's work, and returns its id. */
	private long identify(long handle) {
		if (handle == Cuda.STREAM_PER_THREAD) {
			throw new IllegalArgumentException("The per-thread default stream is a different stream on each thread,"
					+ " so the pool cannot order its work. Use DevicePool.createStream().");
		}
		return this.device.context.call((driver) -> {
			if (driver.isCapturing(handle)) {
				throw new IllegalStateException("The stream is in graph capture. Borrow it before the capture.");
			}
			if (driver.streamContext(handle) != driver.currentContext()) {
				throw new IllegalArgumentException("The stream belongs to another context than the pool of device "
						+ this.device.id() + ". Create it inside DevicePool.withContext.");
			}
			return driver.streamId(handle);
		});
	}

	private DeviceStream wrap(Timeline timeline, Kind kind, @Nullable StreamGuard guard) {
		return new DeviceStream(this.device, this.heap, timeline, kind, guard, this.defaultStream, this::destroy);
	}

	private void destroy(DeviceStream stream) {
		this.device.context.run((driver) -> {
			// Forgotten first, because the driver gives the handle to the next stream.
			if (this.made.remove(stream.handle, stream)) {
				try {
					driver.destroyStream(stream.handle);
				}
				catch (RuntimeException ex) {
					this.made.put(stream.handle, stream);
					throw ex;
				}
			}
		});
	}

	/** Picks the lowest idle place, whose cache is warmest, or else the least shared. */
	public int lend() {
		this.scopes.incrementAndGet();
		int best = 0;
		for (int place = 0; place < MOST_LENT; place++) {
			if (this.borrowers.get(place) == 0 && this.borrowers.compareAndSet(place, 0, 1)) {
				return place;
			}
			best = (this.borrowers.get(place) < this.borrowers.get(best)) ? place : best;
		}
		this.borrowers.incrementAndGet(best);
		return best;
	}

	public DeviceStream streamAt(int place) {
		DeviceStream stream = this.lent.get(place);
		if (stream != null) {
			return stream;
		}
		DeviceStream created = create(Kind.LENT);
		DeviceStream rival = this.lent.compareAndExchange(place, null, created);
		if (rival == null) {
			return created;
		}
		this.heap.detach(created.cache);
		destroy(created);
		return rival;
	}

	public void giveBack(int place) {
		this.borrowers.decrementAndGet(place);
		this.scopes.decrementAndGet();
	}

	public int scopes() {
		return this.scopes.get();
	}

	/** How many streams users have made and not closed. */
	public long leftOpen() {
		return this.made.values().stream().filter((stream) -> stream.kind == Kind.OWNED).count();
	}

	/** The work that has not ended on the pool's own and the permanent streams. */
	public @Nullable Fence queuedWork() {
		Fence work = addIfBusy(null, this.defaultStream.timeline);
		for (DeviceStream stream : this.made.values()) {
			work = addIfBusy(work, stream.timeline);
		}
		for (DeviceStream stream : this.permanent.values()) {
			work = addIfBusy(work, stream.timeline);
		}
		return work;
	}

	private static @Nullable Fence addIfBusy(@Nullable Fence work, Timeline timeline) {
		long stamp = timeline.stamp();
		return timeline.poll(stamp) ? work : new Fence(timeline, stamp, work);
	}

	/**
	 * Ends the open captures, which would keep a shutdown from waiting for the device.
	 */
	public void endCaptures() {
		Cleanup.each(this.made.values(), DeviceStream::endCapture);
	}

	public void close() {
		Cleanup.each(this.made.values(), this::destroy);
	}

}
