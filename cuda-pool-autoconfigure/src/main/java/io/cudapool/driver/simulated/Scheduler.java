package io.cudapool.driver.simulated;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.concurrent.locks.Condition;
import java.util.function.Consumer;
import java.util.function.IntUnaryOperator;
import java.util.function.Predicate;

import io.cudapool.driver.simulated.Stream.Point;

/**
 * Runs queued work and keeps its order.
 *
 * <p>
 * One piece of work <i>follows</i> another when they share a stream, when a chain of
 * events links them (its vector clock says so), or when the host <i>observed</i> the
 * other's end before queuing it. Observed entries leave the clocks, which keeps them
 * small.
 *
 * <p>
 * Everything runs under the driver's one lock, which a wait for a gate gives up.
 */
final class Scheduler {

	/**
	 * Older work counts as observed from the start once its stream is: never a false
	 * race.
	 */
	private static final int MAX_UNOBSERVED = 4096;

	private final Condition gateOpened;

	private final Set<Stream> busy = new LinkedHashSet<>();

	/**
	 * Streams with news for the host. Weak, as one that nothing refers to cannot race.
	 */
	private final Set<Stream> unsynchronized = Collections.newSetFromMap(new WeakHashMap<>());

	private long time;

	private int queuedWork;

	Scheduler(Condition gateOpened) {
		this.gateOpened = gateOpened;
	}

	/** Advances logical time. */
	long now() {
		return ++this.time;
	}

	int queuedWork() {
		return this.queuedWork;
	}

	void submit(Stream stream, String name, Consumer<Work> action) {
		addWork(stream, name, false, action);
		this.queuedWork++;
	}

	/** Queues bookkeeping, which the next {@link #settle} to get there performs. */
	Point mark(Stream stream, String name, Consumer<Work> action) {
		addWork(stream, name, true, action);
		return stream.tail();
	}

	private void addWork(Stream stream, String name, boolean instant, Consumer<Work> action) {
		add(stream, new Work(new Stamp(stream, stream.queued + 1, name), now(), stream.clock, instant, action));
		stream.lastWork = stream.queued;
	}

	private void add(Stream stream, Stream.Entry entry) {
		stream.queue.add(entry);
		stream.queued++;
		this.busy.add(stream);
		this.unsynchronized.add(stream);
	}

	Stream.Gate hold(Stream stream) {
		Stream.Gate gate = new Stream.Gate();
		add(stream, gate);
		return gate;
	}

	void open(Stream.Gate gate) {
		gate.open = true;
		this.gateOpened.signalAll();
	}

	/** Makes the stream's later work follow a point. */
	void order(Stream stream, Point point) {
		if (point.stream() == stream) {
			return;
		}
		if (!point.reached()) {
			add(stream, point);
		}
		if (point.lastWork() > point.stream().observed || !point.clock().isEmpty()) {
			Map<Stream, Long> clock = new HashMap<>(stream.clock);
			clock.merge(point.stream(), point.lastWork(), Math::max);
			point.clock().forEach((other, position) -> clock.merge(other, position, Math::max));
			clock.remove(stream);
			stream.clock = withoutObserved(clock);
			this.unsynchronized.add(stream);
		}
	}

	private static Map<Stream, Long> withoutObserved(Map<Stream, Long> clock) {
		clock.entrySet().removeIf((entry) -> entry.getValue() <= entry.getKey().observed);
		return clock.isEmpty() ? Map.of() : clock;
	}

	/** Whether the point is reached without running any real work. */
	boolean settle(Point point) {
		return advance(point, false);
	}

	/** As {@link #settle}, and the host learns the answer. */
	boolean query(Point point) {
		boolean reached = settle(point);
		if (reached) {
			observe(point);
		}
		return reached;
	}

	/** As {@link #query}, after running what the point needs as far as gates allow. */
	boolean pursue(Point point) {
		return advance(point, true) && query(point);
	}

	/** Runs what the point needs, and blocks while a gate is in the way. */
	void await(Point point) {
		while (!advance(point, true)) {
			this.gateOpened.awaitUninterruptibly();
		}
		observe(point);
	}

	/** Waits for what the chosen contexts have queued so far. */
	void awaitAll(Predicate<Context> chosen) {
		if (!this.unsynchronized.isEmpty()) {
			this.unsynchronized.stream()
				.filter((stream) -> chosen.test(stream.context))
				.sorted(Comparator.comparingLong((stream) -> stream.id))
				.map(Stream::tail)
				.toList()
				.forEach(this::await);
		}
	}

	private boolean advance(Point goal, boolean runWork) {
		if (goal.reached()) {
			return true;
		}
		ArrayDeque<Point> needed = new ArrayDeque<>(2);
		needed.push(goal);
		while (!needed.isEmpty()) {
			Point point = needed.element();
			Stream.Entry head = point.stream().queue.peek();
			if (point.reached()) {
				needed.pop();
			}
			else if (head instanceof Point awaited && !awaited.reached()) {
				needed.push(awaited);
			}
			else if ((head instanceof Stream.Gate gate && !gate.open)
					|| (head instanceof Work work && !work.instant() && !runWork)) {
				return false;
			}
			else {
				runHead(point.stream());
			}
		}
		return true;
	}

	private void runHead(Stream stream) {
		if (removeHead(stream) instanceof Work work) {
			if (stream.unobserved.size() == MAX_UNOBSERVED) {
				stream.unobserved.remove();
			}
			stream.unobserved.add(work.stamp());
			work.action().accept(work);
		}
	}

	private Stream.Entry removeHead(Stream stream) {
		Stream.Entry head = stream.queue.remove();
		stream.done++;
		if (stream.queue.isEmpty()) {
			this.busy.remove(stream);
		}
		if (head instanceof Work work && !work.instant()) {
			this.queuedWork--;
		}
		return head;
	}

	private void observe(Point point) {
		Stream stream = point.stream();
		observe(stream, point.position());
		point.clock().forEach(this::observe);
		forgetObserved(stream);
		for (Stream other : point.clock().keySet()) {
			if (other.destroyed) {
				forgetObserved(other);
			}
		}
	}

	private void observe(Stream stream, long position) {
		if (position > stream.observed) {
			stream.observed = position;
			long now = now();
			while (!stream.unobserved.isEmpty() && stream.unobserved.element().position <= position) {
				stream.unobserved.remove().observedAt = now;
			}
		}
	}

	private void forgetObserved(Stream stream) {
		if (!stream.clock.isEmpty()) {
			stream.clock = withoutObserved(new HashMap<>(stream.clock));
		}
		if (stream.observed == stream.queued && stream.clock.isEmpty()) {
			this.unsynchronized.remove(stream);
		}
	}

	/**
	 * Runs the piece that the chooser picks from the runnable ones, listed oldest first.
	 */
	boolean step(IntUnaryOperator chooser) {
		List<Work> runnable = new ArrayList<>();
		for (Stream stream : List.copyOf(this.busy)) {
			if (!settle(stream.tail()) && stream.queue.peek() instanceof Work work) {
				runnable.add(work);
			}
		}
		if (runnable.isEmpty()) {
			return false;
		}
		runnable.sort(Comparator.comparingLong(Work::time));
		runHead(runnable.get(chooser.applyAsInt(runnable.size())).stream());
		return true;
	}

	void runAll() {
		for (Stream stream : List.copyOf(this.busy)) {
			advance(stream.tail(), true);
		}
	}

	/** Drops the work of a device that has failed, and wakes whoever waits for it. */
	void abandon(Device device) {
		for (Stream stream : List.copyOf(this.busy)) {
			while (stream.context.device == device && !stream.queue.isEmpty()) {
				removeHead(stream);
			}
		}
		this.gateOpened.signalAll();
	}

	/** A time no later than that of any work still queued. */
	long oldestQueuedTime() {
		long oldest = this.time;
		for (Stream stream : this.busy) {
			for (Stream.Entry entry : stream.queue) {
				if (entry instanceof Work work) {
					oldest = Math.min(oldest, work.time());
					break;
				}
			}
		}
		return oldest;
	}

}
