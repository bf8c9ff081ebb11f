package io.cudapool.metrics;

import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.DoubleSupplier;
import java.util.function.LongSupplier;
import java.util.function.Supplier;
import java.util.function.ToDoubleFunction;

import org.jspecify.annotations.Nullable;

/**
 * A snapshot that the meters of one scrape share, since taking it pauses allocation.
 * Micrometer does not say when a scrape begins, so a new snapshot is taken when a meter
 * is read for a second time, or when the old one has aged. No meter is thus given the
 * same snapshot twice. The lock is taken before the heap's.
 */
final class SharedSnapshot<T> {

	static final long LIFE_NANOS = TimeUnit.MILLISECONDS.toNanos(10);

	private final ReentrantLock lock = new ReentrantLock();

	private final Supplier<T> source;

	private final LongSupplier clock;

	private final Set<Object> readers = new HashSet<>();

	private @Nullable T snapshot;

	private long takenAt;

	SharedSnapshot(Supplier<T> source, LongSupplier clock) {
		this.source = source;
		this.clock = clock;
	}

	/** What one meter reads. */
	DoubleSupplier figure(ToDoubleFunction<T> figure) {
		Object reader = new Object();
		return () -> figure.applyAsDouble(read(reader));
	}

	/** Makes the next reading take a new snapshot. */
	void expire() {
		this.lock.lock();
		try {
			this.snapshot = null;
		}
		finally {
			this.lock.unlock();
		}
	}

	private T read(Object reader) {
		this.lock.lock();
		try {
			T current = this.snapshot;
			if (current == null || this.readers.contains(reader)
					|| this.clock.getAsLong() - this.takenAt > LIFE_NANOS) {
				current = this.source.get();
				this.snapshot = current;
				this.takenAt = this.clock.getAsLong();
				this.readers.clear();
			}
			this.readers.add(reader);
			return current;
		}
		finally {
			this.lock.unlock();
		}
	}

}
