package io.cudapool.driver.simulated;

import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;

import io.cudapool.driver.Cuda;
import org.jspecify.annotations.Nullable;

/** Graph capture: which streams are capturing, what ruins a capture, and the graphs. */
final class Captures {

	private final Map<Stream, Member> members = new HashMap<>();

	private final Map<Long, List<Node>> graphs = new HashMap<>();

	@SuppressWarnings("ThreadLocalUsage") // Each driver instance is a machine of its own.
	private final ThreadLocal<Integer> threadMode = new ThreadLocal<>();

	private long nextGraph = 0x2000_0000_0000L;

	int exchangeMode(int mode) {
		checkMode(mode);
		int previous = mode();
		if (mode == Cuda.CAPTURE_GLOBAL) {
			this.threadMode.remove();
		}
		else {
			this.threadMode.set(mode);
		}
		return previous;
	}

	private int mode() {
		return Objects.requireNonNullElse(this.threadMode.get(), Cuda.CAPTURE_GLOBAL);
	}

	private static void checkMode(int mode) {
		Refusal.require(mode >= Cuda.CAPTURE_GLOBAL && mode <= Cuda.CAPTURE_RELAXED, "not a capture mode");
	}

	boolean isCapturing(Stream stream) {
		if (!blockingBeside(stream).isEmpty()) {
			throw new Refusal(Refusal.CAPTURE_IMPLICIT, "a blocking stream is capturing");
		}
		return this.members.containsKey(stream);
	}

	/** Refuses the legacy stream while blocking streams capture, ruining the captures. */
	void checkImplicitOrder(Stream stream) {
		Refusal refusal = null;
		for (Capture capture : blockingBeside(stream)) {
			refusal = capture.ruin(Refusal.CAPTURE_IMPLICIT,
					"the legacy stream was used while a blocking stream was capturing");
		}
		if (refusal != null) {
			throw refusal;
		}
	}

	/** For a legacy stream, the captures of the streams that synchronise with it. */
	private List<Capture> blockingBeside(Stream stream) {
		if (this.members.isEmpty() || stream != stream.context.legacy) {
			return List.of();
		}
		return this.members.entrySet()
			.stream()
			.filter((entry) -> stream.context.isBlocking(entry.getKey()))
			.map((entry) -> entry.getValue().capture())
			.toList();
	}

	void begin(Stream stream, int mode) {
		checkMode(mode);
		if (stream == stream.context.legacy) {
			throw new Refusal(Refusal.CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
		}
		if (this.members.putIfAbsent(stream, new Member(new Capture(stream, mode), new BitSet())) != null) {
			throw new Refusal(Refusal.ILLEGAL_STATE, "the stream is already capturing");
		}
	}

	long end(Stream stream) {
		Member member = Refusal.found(this.members.get(stream), Refusal.ILLEGAL_STATE, "the stream is not capturing");
		Capture capture = member.capture();
		if (capture.origin != stream) {
			throw capture.ruin(Refusal.CAPTURE_UNMATCHED, "the capture began on another stream");
		}
		close(capture);
		if (capture.mode != Cuda.CAPTURE_RELAXED && !capture.thread.equals(Thread.currentThread())) {
			throw new Refusal(Refusal.CAPTURE_WRONG_THREAD, "the capture began on another thread");
		}
		capture.checkSound();
		if (member.follows().cardinality() < capture.nodes.size()) {
			throw new Refusal(Refusal.CAPTURE_UNJOINED, "a forked stream was not joined back");
		}
		this.graphs.put(this.nextGraph, capture.nodes);
		return this.nextGraph++;
	}

	private void close(Capture capture) {
		capture.open = false;
		this.members.values().removeIf((member) -> member.capture() == capture);
	}

	void streamDestroyed(Stream stream) {
		Member member = this.members.remove(stream);
		if (member != null && member.capture().origin == stream) {
			close(member.capture());
		}
	}

	/** Adds work to the stream's capture, or answers false when it has none. */
	boolean capture(Stream stream, String name, Consumer<Work> action) {
		Member member = this.members.get(stream);
		if (member == null) {
			return false;
		}
		member.capture().checkSound();
		member.follows().set(member.capture().nodes.size());
		member.capture().nodes.add(new Node(name, action));
		return true;
	}

	/** What an event recorded on the stream stands for, if that is capturing. */
	@Nullable Member snapshot(Stream stream) {
		Member member = this.members.get(stream);
		if (member == null) {
			return null;
		}
		member.capture().checkSound();
		return new Member(member.capture(), (BitSet) member.follows().clone());
	}

	/** Draws a stream into the capture of an event that it waits for. */
	void join(Stream stream, Member event) {
		Capture capture = event.capture();
		Refusal.require(capture.open, "the event was recorded in a capture that has ended");
		capture.checkSound();
		if (stream == stream.context.legacy) {
			throw capture.ruin(Refusal.CAPTURE_UNSUPPORTED, "the legacy stream cannot join a capture");
		}
		Member member = this.members.computeIfAbsent(stream, (key) -> new Member(capture, new BitSet()));
		if (member.capture() != capture) {
			throw member.capture().ruin(Refusal.CAPTURE_MERGE, "the event belongs to another capture");
		}
		member.follows().or(event.follows());
	}

	/** Refuses a call that a capturing stream cannot take, ruining its capture. */
	void forbid(Stream stream, int code, String reason) {
		Member member = this.members.get(stream);
		if (member != null) {
			throw member.capture().ruin(code, reason);
		}
	}

	void forbidIn(Context context) {
		for (Stream stream : this.members.keySet()) {
			if (stream.context == context) {
				forbid(stream, Refusal.CAPTURE_UNSUPPORTED, "a context was synchronised during a capture");
			}
		}
	}

	/**
	 * Refuses a call that CUDA deems unsafe in this thread's mode, ruining the captures.
	 */
	void checkUnsafeCall() {
		if (this.members.isEmpty() || mode() == Cuda.CAPTURE_RELAXED) {
			return;
		}
		Refusal refusal = null;
		for (Member member : this.members.values()) {
			Capture capture = member.capture();
			if (capture.thread.equals(Thread.currentThread()) ? capture.mode != Cuda.CAPTURE_RELAXED
					: capture.mode == Cuda.CAPTURE_GLOBAL && mode() == Cuda.CAPTURE_GLOBAL) {
				refusal = capture.ruin(Refusal.CAPTURE_UNSUPPORTED,
						"an unsafe call was made during a capture, outside relaxed mode");
			}
		}
		if (refusal != null) {
			throw refusal;
		}
	}

	List<Node> graph(long handle) {
		return Refusal.found(this.graphs.get(handle), Cuda.ERROR_INVALID_VALUE, "not a live graph");
	}

	void destroyGraph(long handle) {
		Refusal.require(this.graphs.remove(handle) != null, "not a live graph");
	}

	record Node(String name, Consumer<Work> action) {
	}

	/** A stream or event in a capture, with the nodes that it follows. */
	record Member(Capture capture, BitSet follows) {

		Refusal refuseQuery() {
			return this.capture.open ? this.capture.ruin(Refusal.CAPTURED_EVENT, "a captured event was queried")
					: new Refusal(Cuda.ERROR_INVALID_VALUE, "the event was last recorded in a capture");
		}

	}

	static final class Capture {

		private final Stream origin;

		private final int mode;

		private final Thread thread = Thread.currentThread();

		private final List<Node> nodes = new ArrayList<>();

		private boolean open = true;

		private @Nullable String ruinedBy;

		Capture(Stream origin, int mode) {
			this.origin = origin;
			this.mode = mode;
		}

		Refusal ruin(int code, String reason) {
			if (this.ruinedBy == null) {
				this.ruinedBy = reason;
			}
			return new Refusal(code, reason);
		}

		void checkSound() {
			if (this.ruinedBy != null) {
				throw new Refusal(Refusal.CAPTURE_INVALIDATED, this.ruinedBy);
			}
		}

	}

}
