package io.cudapool;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicReferenceArray;

import io.cudapool.CudaStream.Kind;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.DriverCalls;
import org.jspecify.annotations.Nullable;

/**
 * Makes, borrows, lends and destroys one device's streams.
 */
final class Streams {

	/** A GPU runs few streams at once, so beyond this many, scopes share. */
	private static final int MOST_LENT = 64;

	private final Device device;

	final CudaStream defaultStream;

	/** The streams that the pool made, by handle. */
	private final Map<Long, CudaStream> made = new ConcurrentHashMap<>();

	private final AtomicReferenceArray<@Nullable CudaStream> lent = new AtomicReferenceArray<>(MOST_LENT);

	private final AtomicIntegerArray borrowers = new AtomicIntegerArray(MOST_LENT);

	private final AtomicInteger scopes = new AtomicInteger();

	Streams(Device device) {
		this.device = device;
		this.defaultStream = new CudaStream(device, Cuda.STREAM_DEFAULT, Kind.DEFAULT, 0);
		device.heap.attach(this.defaultStream.cache);
	}

	CudaStream create(Kind kind) {
		this.device.requireSound();
		this.device.events.collectIfDue();
		CudaStream stream = new CudaStream(this.device, this.device.context.call(DriverCalls::createStream), kind, 0);
		this.made.put(stream.handle, stream);
		this.device.heap.attach(stream.cache);
		return stream;
	}

	CudaStream borrow(long handle) {
		this.device.requireSound();
		if (handle == Cuda.STREAM_DEFAULT || handle == Cuda.STREAM_LEGACY) {
			return this.defaultStream;
		}
		if (handle == Cuda.STREAM_PER_THREAD) {
			throw new IllegalArgumentException("The per-thread default stream is a different stream on each thread,"
					+ " so the pool cannot order its work. Use DevicePool.createStream().");
		}
		if (this.made.containsKey(handle)) {
			throw new IllegalArgumentException("The pool made this stream. Use the CudaStream that it came from.");
		}
		this.device.events.collectIfDue();
		long id = this.device.context.call((driver) -> {
			if (driver.isCapturing(handle)) {
				throw new IllegalStateException("The stream is in graph capture. Borrow it before the capture.");
			}
			if (driver.streamContext(handle) != driver.currentContext()) {
				throw new IllegalArgumentException("The stream belongs to another context than the pool of device "
						+ this.device.id() + ". Create it inside DevicePool.withContext.");
			}
			return driver.streamId(handle);
		});
		return new CudaStream(this.device, handle, Kind.BORROWED, id);
	}

	void destroy(CudaStream stream) {
		// Forgotten first, because the driver gives the handle to the next stream.
		if (this.made.remove(stream.handle, stream)) {
			try {
				this.device.context.run((driver) -> driver.destroyStream(stream.handle));
			}
			catch (RuntimeException ex) {
				this.made.put(stream.handle, stream);
				throw ex;
			}
		}
	}

	/** Picks the lowest idle place, whose cache is warmest, or else the least shared. */
	int lend() {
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

	CudaStream streamAt(int place) {
		CudaStream stream = this.lent.get(place);
		if (stream != null) {
			return stream;
		}
		CudaStream created = create(Kind.LENT);
		CudaStream rival = this.lent.compareAndExchange(place, null, created);
		if (rival == null) {
			return created;
		}
		this.device.heap.detach(created.cache);
		destroy(created);
		return rival;
	}

	void giveBack(int place) {
		this.borrowers.decrementAndGet(place);
		this.scopes.decrementAndGet();
	}

	int scopes() {
		return this.scopes.get();
	}

	void close() {
		this.made.values().forEach(this::destroy);
	}

}
