package io.cudapool.order;

import java.util.Deque;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.atomic.AtomicLong;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.DeviceContext;
import io.cudapool.error.Internal;

/**
 * The driver events of one context. Events are reused and destroyed only on close, so
 * their number is that of the most ever in flight.
 *
 * @hidden
 */
@Internal
public final class Events {

	private static final int FIRST_COLLECTION = 64;

	public final Completions completions;

	final Sleeper sleeper;

	private final DeviceContext context;

	private final Set<Long> all = ConcurrentHashMap.newKeySet();

	private final Deque<Long> spare = new ConcurrentLinkedDeque<>();

	/** Timelines that hold events and that nobody may ever ask about again. */
	private final Set<Timeline> holders = ConcurrentHashMap.newKeySet();

	private final AtomicLong witness = new AtomicLong();

	private volatile int nextCollection = FIRST_COLLECTION;

	public Events(DeviceContext context) {
		this.context = context;
		this.completions = new Completions(context);
		this.sleeper = new Sleeper(this.completions);
	}

	public DeviceContext context() {
		return this.context;
	}

	public long take() {
		Long event = this.spare.pollFirst();
		if (event == null) {
			event = this.context.call((driver) -> {
				long created = driver.createEvent();
				// Inside the call, which a shutdown waits for.
				this.all.add(created);
				return created;
			});
		}
		return event;
	}

	public void giveBack(long event) {
		this.spare.addFirst(event);
	}

	/**
	 * A private blocking stream, made on first need. An event on it follows the legacy
	 * stream's earlier work, and unlike one on that stream it ruins nobody's capture.
	 */
	long witness() {
		if (this.witness.get() == 0) {
			this.context.run((driver) -> {
				long created = driver.createBlockingStream();
				if (!this.witness.compareAndSet(0, created)) {
					driver.destroyStream(created);
				}
			});
		}
		return this.witness.get();
	}

	void watch(Timeline timeline) {
		this.holders.add(timeline);
	}

	void forget(Timeline timeline) {
		this.holders.remove(timeline);
	}

	/** Takes back the completed events of closed and borrowed streams. */
	public void collect() {
		this.holders.forEach(Timeline::collectEvents);
		this.nextCollection = FIRST_COLLECTION + 2 * this.holders.size();
	}

	/** Collects often enough that short-lived streams cannot pile events up. */
	public void collectIfDue() {
		if (this.holders.size() >= this.nextCollection) {
			collect();
		}
	}

	/** Destroys all that it can, and then throws the first failure. */
	public void close() {
		Cleanup cleanup = new Cleanup();
		for (long event : this.all) {
			cleanup.attempt(() -> this.context.run((driver) -> driver.destroyEvent(event)));
		}
		this.all.clear();
		this.spare.clear();
		long stream = this.witness.getAndSet(0);
		if (stream != 0) {
			cleanup.attempt(() -> this.context.run((driver) -> driver.destroyStream(stream)));
		}
		cleanup.finish();
	}

}
