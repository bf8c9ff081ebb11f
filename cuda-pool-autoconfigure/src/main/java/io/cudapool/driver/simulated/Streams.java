package io.cudapool.driver.simulated;

import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Consumer;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.simulated.Stream.Point;
import org.jspecify.annotations.Nullable;

/** The handles of streams and events, and the calls that order and wait for them. */
final class Streams {

	private static final long FIRST_STREAM = 0x3000_0000_0000L;

	private static final long FIRST_EVENT = 0x4000_0000_0000L;

	private final Contexts contexts;

	private final Scheduler scheduler;

	private final Captures captures;

	private final Violations violations;

	private final Map<Long, Stream> streams = new HashMap<>();

	private final ArrayDeque<Long> spareHandles = new ArrayDeque<>();

	private final Map<Long, Event> events = new HashMap<>();

	private long nextStream = FIRST_STREAM;

	private long nextEvent = FIRST_EVENT;

	Streams(Contexts contexts, Scheduler scheduler, Captures captures, Violations violations) {
		this.contexts = contexts;
		this.scheduler = scheduler;
		this.captures = captures;
		this.violations = violations;
	}

	int liveStreams() {
		return this.streams.size();
	}

	int liveEvents() {
		return this.events.size();
	}

	long create(boolean blocking) {
		Context context = this.contexts.current();
		long handle = this.spareHandles.isEmpty() ? this.nextStream++ : this.spareHandles.pop();
		Stream stream = new Stream(this.contexts.nextStreamId(), context);
		this.streams.put(handle, stream);
		if (blocking) {
			context.blocking.add(stream);
		}
		return handle;
	}

	/** Gives up the handle. Work already queued still runs. */
	void destroy(long handle) {
		retire(handle, created(handle));
	}

	private void retire(long handle, Stream stream) {
		stream.destroyed = true;
		if (stream.context.blocking.remove(stream)) {
			this.scheduler.order(stream.context.legacy, stream.tail());
		}
		this.captures.streamDestroyed(stream);
		this.streams.remove(handle);
		this.spareHandles.push(handle);
	}

	void contextDestroyed(Context context) {
		new TreeMap<>(this.streams).forEach((handle, stream) -> {
			if (stream.context == context) {
				retire(handle, stream);
			}
		});
		context.perThread.values().forEach(this.captures::streamDestroyed);
		this.events.values().removeIf((event) -> event.context == context);
	}

	Stream get(long handle) {
		if (handle == Cuda.STREAM_DEFAULT || handle == Cuda.STREAM_LEGACY) {
			return this.contexts.current().legacy;
		}
		if (handle == Cuda.STREAM_PER_THREAD) {
			Context context = this.contexts.current();
			return context.perThread.computeIfAbsent(Thread.currentThread(),
					(thread) -> new Stream(this.contexts.nextStreamId(), context));
		}
		return created(handle);
	}

	/**
	 * As {@link #get}, applying the implicit order between the legacy stream and the
	 * blocking ones.
	 */
	Stream forWork(long handle) {
		Stream stream = get(handle);
		Context context = stream.context;
		if (stream == context.legacy) {
			this.captures.checkImplicitOrder(stream);
			context.perThread.values().forEach((other) -> this.scheduler.order(stream, other.tail()));
			context.blocking.forEach((other) -> this.scheduler.order(stream, other.tail()));
		}
		else if (handle == Cuda.STREAM_PER_THREAD || context.blocking.contains(stream)) {
			this.scheduler.order(stream, context.legacy.tail());
		}
		return stream;
	}

	private Stream created(long handle) {
		Stream stream = this.streams.get(handle);
		if (stream == null) {
			throw missing("stream", handle, handle >= FIRST_STREAM && handle < this.nextStream);
		}
		stream.context.device.checkHealthy();
		return stream;
	}

	private Event event(long handle) {
		Event event = this.events.get(handle);
		if (event == null) {
			throw missing("event", handle, handle >= FIRST_EVENT && handle < this.nextEvent);
		}
		event.context.device.checkHealthy();
		return event;
	}

	private RuntimeException missing(String kind, long handle, boolean existed) {
		String name = kind + " 0x" + Long.toHexString(handle);
		return existed ? this.violations.add("Use of destroyed " + name + ". Destroy it only after its last use.")
				: new Refusal(Cuda.ERROR_INVALID_HANDLE, "there is no " + name);
	}

	/** Queues real work, or adds it to the stream's capture. */
	void submit(Stream stream, String name, Consumer<Work> action) {
		if (!this.captures.capture(stream, name, action)) {
			this.scheduler.submit(stream, name, action);
		}
	}

	/** A stream that the host may query or wait for. */
	Stream forHost(long handle) {
		Stream stream = get(handle);
		// Asking about a blocking stream does not put it behind the legacy one.
		if (!stream.context.blocking.contains(stream)) {
			forWork(handle);
		}
		this.captures.forbid(stream, Refusal.CAPTURE_UNSUPPORTED, "the host queried or waited for a capturing stream");
		this.captures.checkUnsafeCall();
		return stream;
	}

	void await(Point point) {
		this.scheduler.await(point);
		point.stream().context.device.checkHealthy();
	}

	long createEvent() {
		Event event = new Event(this.contexts.current());
		this.events.put(this.nextEvent, event);
		return this.nextEvent++;
	}

	void destroyEvent(long handle) {
		this.events.remove(handle, event(handle));
	}

	void record(long eventHandle, long streamHandle) {
		Event event = event(eventHandle);
		Stream stream = forWork(streamHandle);
		if (event.context != stream.context) {
			throw new Refusal(Cuda.ERROR_INVALID_HANDLE, "the event and the stream belong to different contexts");
		}
		event.captured = this.captures.snapshot(stream);
		event.point = stream.tail();
	}

	void waitFor(long streamHandle, long eventHandle) {
		Event event = event(eventHandle);
		Stream stream = forWork(streamHandle);
		Point point = event.point;
		if (event.captured != null) {
			this.captures.join(stream, event.captured);
		}
		else if (point != null) {
			this.captures.forbid(stream, Refusal.CAPTURE_ISOLATION,
					"a capturing stream waited for an event from outside its capture");
			this.scheduler.order(stream, point);
		}
	}

	/** What the host would wait for, or null for an event that was never recorded. */
	@Nullable Point recorded(long handle) {
		Event event = event(handle);
		if (event.captured != null) {
			throw event.captured.refuseQuery();
		}
		this.captures.checkUnsafeCall();
		return event.point;
	}

	private static final class Event {

		private final Context context;

		private @Nullable Point point;

		private Captures.@Nullable Member captured;

		Event(Context context) {
			this.context = context;
		}

	}

}
