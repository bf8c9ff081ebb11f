package io.cudapool.engine.memory;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.engine.stream.StreamGuard;
import io.cudapool.engine.stream.Streams;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * One operation being queued on a stream; the ordering rules live here. Until it is
 * closed the stream cannot be destroyed and its buffers cannot be reused, whatever other
 * threads do.
 */
@Internal
public final class StreamWork implements AutoCloseable {

	private static final Span[] NONE = {};

	public final DeviceStream stream;

	private final @Nullable Graph graph;

	/**
	 * The declared buffers, in an array because every launch and copy makes one. The
	 * first {@link #retained} are this work's to relinquish. The stream has yet to wait
	 * for the other streams of those from {@link #ordered} on.
	 */
	private Span[] spans = NONE;

	private int count;

	private int retained;

	private int ordered;

	/** The streams that this one has been made to wait for. */
	private List<DeviceStream> awaited = List.of();

	/** The memory that may leave the device, which stays until this work has ended. */
	private @Nullable List<Residency> held;

	/** The part of that memory which this work may write to. */
	private List<Residency> written = List.of();

	public StreamWork(DeviceStream stream) {
		this.stream = stream;
		this.graph = (Graph) stream.enter();
	}

	/** Work on a buffer's home stream, or on the default stream once that is closed. */
	public static StreamWork at(Span span) {
		span.requireOpen();
		DeviceStream home = span.home();
		// An empty buffer does not keep a borrowed stream alive.
		return new StreamWork((home.guard != null && span.block().size() == 0) ? home.successor : home.orSuccessor());
	}

	/**
	 * Queues work where nothing else is in its way. The pool does not know what memory it
	 * uses, so this waits for it even if queueing fails.
	 */
	public static void onOwnStream(Streams streams, Consumer<StreamWork> queue) {
		int place = streams.lend();
		try (StreamWork work = new StreamWork(streams.streamAt(place))) {
			Cleanup.each(List.<Runnable>of(() -> queue.accept(work), work::outlast), Runnable::run);
		}
		finally {
			streams.giveBack(place);
		}
	}

	/**
	 * Nothing may be unmapped or reused under a copy, so only the end of the device ends
	 * this wait early.
	 */
	private void outlast() {
		while (true) {
			try {
				synchronize();
				return;
			}
			catch (CudaDriverException ex) {
				if (!this.stream.device.isSound()) {
					throw ex;
				}
				LockSupport.parkNanos(1_000_000);
			}
		}
	}

	/** The stream's handle, for the duration of this work. */
	public long handle() {
		return this.stream.handle;
	}

	/**
	 * Declares a buffer and returns its address. The work counts as writing to it, unless
	 * it is a read-only view. The stream waits for the buffer's home stream, and for
	 * every other stream that has used it, unless both only read.
	 */
	public long use(Span span) {
		long address = declare(span);
		orderDeclared();
		Residency residency = Lease.residencyOf(span.block());
		if (residency != null && this.graph == null) {
			DeviceStream user = this.stream;
			residency.follow(user.timeline, () -> span.stampOn(user));
		}
		return address;
	}

	/** As {@link #use}, for the source of a copy. */
	public long read(Span span) {
		long address = declare(span.with(Span.READ_ONLY));
		orderDeclared();
		return address;
	}

	/** As {@link #use}, for the target of a copy or a fill. */
	public long write(Span span) {
		long address = declareTarget(span);
		orderDeclared();
		return address;
	}

	/** As {@link #declare}, for the target of a copy or a fill. */
	public long declareTarget(Span span) {
		long address = declare(span);
		if (this.graph != null) {
			this.graph.noteWrite(span);
		}
		return address;
	}

	/**
	 * As {@link #use}, for work that is one call of {@link #queue} or {@link #launch}.
	 * That call orders the stream, and other threads' work on the buffer cannot come in
	 * between.
	 */
	public long declare(Span span) {
		// First, so that a full Java heap leaves nothing retained.
		makeRoom();
		span.retain();
		this.spans[this.count++] = span;
		this.retained = this.count;
		span.home().device.requireSound();
		if (!span.isReadableOn(this.stream.device.id())) {
			throw new IllegalArgumentException("A stream of device " + this.stream.device.id() + " cannot use " + span
					+ ". Copy it to that device, or grant it cuda.pool.peer-access.");
		}
		if (this.graph != null) {
			keepResident(span);
			// A capture cannot wait for outside work; each launch of the graph does.
			this.graph.keep(span);
			this.ordered = this.count;
		}
		else {
			noteResidence(span);
		}
		return span.address();
	}

	/** As {@link #declare}, for work whose buffers are all retained already. */
	void declareRetained(Span span) {
		makeRoom();
		this.spans[this.count++] = span;
		noteResidence(span);
	}

	private void makeRoom() {
		if (this.count == this.spans.length) {
			this.spans = (this.count == 0) ? new Span[4] : Arrays.copyOf(this.spans, 2 * this.count);
		}
	}

	private void noteResidence(Span span) {
		Residency residency = Lease.residencyOf(span.block());
		if (residency != null) {
			keepResident(span);
			if (!span.has(Span.READ_ONLY) && !this.written.contains(residency)) {
				this.written = this.written.isEmpty() ? new ArrayList<>(2) : this.written;
				this.written.add(residency);
			}
		}
	}

	private void orderDeclared() {
		orderEach();
		this.ordered = this.count;
	}

	private void orderEach() {
		for (int i = this.ordered; i < this.count; i++) {
			Span span = this.spans[i];
			if (span.home() != this.stream || Lease.of(span.block()) != null) {
				order(span);
			}
		}
	}

	private void order(Span span) {
		boolean away = span.home() != this.stream;
		if (away) {
			waitFor(span.home(), span);
		}
		boolean writes = !span.has(Span.READ_ONLY);
		for (DeviceStream user : writes ? Lease.usersOf(span.block()) : Lease.writersOf(span.block())) {
			waitFor(user, span);
		}
		if (away && span.block().size() > 0) {
			Lease.attachTo(span.block()).addUser(this.stream, writes);
			if (this.stream.guard != null) {
				this.stream.guard.noteUse(span.block());
			}
		}
	}

	private void keepResident(Span span) {
		Residency residency = Lease.residencyOf(span.block());
		if (residency != null && (this.held == null || !this.held.contains(residency))) {
			List<Residency> all = new ArrayList<>((this.held != null) ? this.held : List.of());
			all.add(residency);
			boolean taken = residency.tryHold();
			if (!taken && this.held != null) {
				// Two launches that each held one part and waited for another could
				// deadlock.
				try {
					releaseHeld();
				}
				finally {
					this.held = null;
				}
			}
			if (!taken) {
				residency.holdAll(all);
			}
			this.held = all;
		}
	}

	private void releaseHeld() {
		Timeline timeline = this.stream.timeline;
		StreamGuard guard = this.stream.guard;
		Fence work = Fence.add(null, timeline, (guard != null) ? DeviceContext.twice(guard::record) : timeline.stamp());
		Cleanup.each(Objects.requireNonNull(this.held), (residency) -> residency.release(work));
	}

	private void waitFor(DeviceStream other, Span span) {
		if (!other.isSameStreamAs(this.stream) && !this.awaited.contains(other)) {
			other.timeline.orderBefore(span.stampOn(other), this.stream.timeline);
			if (span.isHeld() && span.block().size() > 0) {
				this.awaited = this.awaited.isEmpty() ? new ArrayList<>(2) : this.awaited;
				this.awaited.add(other);
			}
		}
	}

	/** Waits, on the GPU, for a stream that the user has named. */
	public void waitFor(DeviceStream other) {
		requireNoCapture("wait for another stream");
		if (!other.isSameStreamAs(this.stream)) {
			other.timeline.orderBefore((other.guard != null) ? other.guard.stamp(() -> true) : other.timeline.stamp(),
					this.stream.timeline);
		}
	}

	/** Refuses what a graph cannot hold, such as a wait or a copy of Java memory. */
	public void requireNoCapture(String what) {
		if (this.graph != null) {
			throw new IllegalStateException(
					"Cannot " + what + " while the stream is in graph capture. Do it before or after the capture.");
		}
	}

	public void run(Consumer<DriverCalls> call) {
		this.stream.device.context.run(call);
	}

	/** As {@link #run}, and cheaper, for a call that only queues work. */
	public void queue(Consumer<DriverCalls> call) {
		beginStep();
		try {
			this.stream.device.context.queue(call);
		}
		finally {
			endStep();
		}
	}

	/** As {@link #queue}, and cheaper still, for a kernel. */
	public void launch(Consumer<DriverCalls> call) {
		beginStep();
		try {
			this.stream.device.context.queueOn(this.stream.handle, call);
		}
		finally {
			endStep();
		}
	}

	/** As {@link #queue}, for a call that needs all that {@link #run} gives. */
	void runInOrder(Consumer<DriverCalls> call) {
		beginStep();
		try {
			run(call);
		}
		finally {
			endStep();
		}
	}

	/**
	 * Orders the stream for the declared buffers, and keeps other threads' work on them
	 * out until {@link #endStep}.
	 */
	private void beginStep() {
		if (this.ordered < this.count) {
			QueueingLocks.acquire(this.stream, this.spans, this.ordered, this.count);
			try {
				this.awaited = List.of();
				orderEach();
			}
			catch (RuntimeException | Error ex) {
				endStep();
				throw ex;
			}
		}
	}

	private void endStep() {
		if (this.ordered < this.count) {
			QueueingLocks.release(this.stream, this.spans, this.ordered, this.count);
			this.ordered = this.count;
		}
	}

	/** Queues the zeroing of a buffer. */
	public void zero(Span span) {
		long address = declareTarget(span);
		if (span.size() > 0) {
			queue((driver) -> driver.fill(address, (byte) 0, span.size(), handle()));
		}
	}

	/** Blocks until the work that is queued so far has ended. */
	public void synchronize() {
		requireNoCapture("wait for the stream");
		this.stream.timeline.synchronize();
	}

	@Override
	public void close() {
		try {
			if (this.held != null) {
				endResidence();
			}
		}
		finally {
			try {
				letGoOfAll();
			}
			finally {
				this.stream.exit();
			}
		}
	}

	private void endResidence() {
		try {
			// Not sooner: while this waited for other memory, its own may have left and
			// returned with a new copy on the host.
			for (int i = 0; i < this.written.size(); i++) {
				this.written.get(i).noteWrite();
			}
		}
		finally {
			releaseHeld();
		}
	}

	/** Relinquishes them all. It allocates nothing, since the Java heap may be full. */
	private void letGoOfAll() {
		Throwable first = null;
		for (int i = 0; i < this.retained; i++) {
			try {
				letGo(this.spans[i]);
			}
			catch (RuntimeException | Error ex) {
				first = (first != null) ? first : ex;
			}
		}
		if (first != null) {
			throw Cleanup.unchecked(first);
		}
	}

	private void letGo(Span span) {
		try {
			if (this.stream.guard != null && !span.isHeld()) {
				// It was closed meanwhile, perhaps before this work was queued.
				Releases.endUse(this.stream, span.block());
			}
		}
		finally {
			span.relinquish();
		}
	}

}
