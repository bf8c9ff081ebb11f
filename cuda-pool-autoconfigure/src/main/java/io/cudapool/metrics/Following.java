package io.cudapool.metrics;

import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

/**
 * Keeps meters for things that come and go. The thread that makes a change registers and
 * removes them, so the next scrape has the right ones.
 *
 * @param <T> the things
 */
final class Following<T> {

	private final ReentrantLock lock = new ReentrantLock();

	private final Meters device;

	private final Supplier<List<T>> present;

	private final BiConsumer<Meters, T> binder;

	/** The steps that remove each one's meters. Guarded by the lock, like the next. */
	private final Map<T, Queue<Runnable>> bound = new HashMap<>();

	private boolean closed;

	private Following(Meters device, Supplier<List<T>> present, BiConsumer<Meters, T> binder) {
		this.device = device;
		this.present = present;
		this.binder = binder;
	}

	/**
	 * Follows them until the device's meters are removed.
	 * @param watch has a listener told after each change, until its result is run
	 */
	static <T> void start(Meters device, UnaryOperator<Runnable> watch, Supplier<List<T>> present,
			BiConsumer<Meters, T> binder) {
		Following<T> following = new Following<>(device, present, binder);
		device.onRemoval(watch.apply(() -> following.update(false)));
		device.onRemoval(() -> following.update(true));
		following.update(false);
	}

	private void update(boolean closing) {
		this.lock.lock();
		try {
			this.closed |= closing;
			Set<T> now = this.closed ? Set.of() : Set.copyOf(this.present.get());
			this.bound.forEach((thing, removals) -> {
				if (!now.contains(thing)) {
					removals.forEach(Runnable::run);
				}
			});
			this.bound.keySet().retainAll(now);
			now.stream().filter((thing) -> !this.bound.containsKey(thing)).forEach(this::bind);
		}
		finally {
			this.lock.unlock();
		}
	}

	private void bind(T thing) {
		Queue<Runnable> removals = new ArrayDeque<>();
		this.bound.put(thing, removals);
		this.binder.accept(this.device.removedBy(removals), thing);
	}

}
