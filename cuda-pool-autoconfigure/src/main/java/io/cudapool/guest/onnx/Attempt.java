package io.cudapool.guest.onnx;

import java.util.HashSet;
import java.util.Set;

import io.cudapool.engine.admission.Grant;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * One try at a load or a run, on one thread: where its memory comes from, and on which
 * streams it is used.
 * <p>
 * ONNX Runtime may write to any new block on the legacy stream, as an If does with a
 * constant, whichever stream the request names. So the block's zeroing, and its last
 * owner's work, must be over before it is handed out, and not merely queued.
 */
final class Attempt {

	final ModelContext model;

	final Lane lane;

	final Taker taker;

	/** Why an allocation failed, since ONNX Runtime passes on only a message. */
	@Nullable Throwable failure;

	/** The most that it has held, or asked to hold. Known once it has ended. */
	long peak;

	private final Grant grant;

	private final Call<?> call;

	private final long earlierHits;

	/** Those that its requests have named, if they reached Java. */
	private final Set<DeviceStream> streams = new HashSet<>(2);

	private long callersBytes;

	Attempt(ModelContext model, RunCredit credit, Grant grant, Call<?> call) {
		this.model = model;
		this.lane = model.lane();
		this.taker = new Taker(model, this.lane, credit, call.terms.isLoad());
		this.grant = grant;
		this.call = call;
		this.earlierHits = this.lane.hits();
		if (!isLoad()) {
			this.lane.serve(credit, this.lane.stream());
		}
	}

	boolean isLoad() {
		return this.taker.isLoad;
	}

	/** {@code handle} is the request's stream, or 0. */
	Span take(long bytes, long handle) {
		this.peak = Math.max(this.peak, this.lane.liveBytes() + sizeOf(bytes));
		DeviceStream stream = this.model.stream(handle);
		if (handle != 0) {
			if (streams().isEmpty() && !isLoad()) {
				this.lane.serve(this.taker.credit, stream);
			}
			this.streams.add(stream);
		}
		long waits = stream.timeline.waits();
		Span span = take(stream, bytes);
		try {
			if (!this.model.backend.simulated()
					&& (handle == 0 || isLoad() || this.model.device.isZeroing() || stream.timeline.waits() != waits)) {
				stream.timeline.settle();
			}
			return span;
		}
		catch (RuntimeException | Error ex) {
			span.close();
			throw ex;
		}
	}

	private Span take(DeviceStream stream, long bytes) {
		Group group = isLoad() ? this.model.groupFor(bytes) : null;
		if (group != null) {
			this.grant.lowerCredit(bytes);
			return group.allocate(stream, bytes, this::terms);
		}
		this.lane.beforeMiss(bytes);
		return this.model.device.allocate(stream, bytes, this.taker.credit, this::terms);
	}

	/**
	 * Takes a block for the run's caller to keep. The run's credit pays for it, but it
	 * then counts only for the tenant.
	 */
	Span takeForCaller(DeviceStream stream, long bytes) {
		this.callersBytes += sizeOf(bytes);
		this.peak = Math.max(this.peak, this.lane.liveBytes() + this.callersBytes);
		this.grant.lowerCredit(sizeOf(bytes));
		return this.model.device.allocate(stream, bytes, new RunCredit(this.taker.credit.payer()), this::terms);
	}

	/**
	 * Beyond its credit it takes what is free, or what idle groups can give. Only a run
	 * that cannot begin again queues, and holds its memory meanwhile.
	 */
	private Ticket terms(Ticket ticket) {
		this.call.bound(ticket).cancelledWhen(this.call::isCancelled).asPiece();
		if (this.call.terms.repeatable()) {
			return ticket.withoutQueueing();
		}
		this.grant.endCredit();
		return ticket.holding(this.grant.holdings(this.lane::liveBytes));
	}

	private Set<DeviceStream> streams() {
		if (this.lane.hits() != this.earlierHits) {
			this.streams.add(this.lane.stream());
		}
		return this.streams;
	}

	/** The stream of a run that has used exactly one. */
	@Nullable DeviceStream onlyStream() {
		return (streams().size() == 1) ? this.streams.iterator().next() : null;
	}

	/**
	 * Has a block that is about to close wait for this attempt's work. Returns false if
	 * no stream of a run is known.
	 */
	boolean cover(Span span) {
		streams().forEach(span::noteUseOn);
		return isLoad() || !this.streams.isEmpty();
	}

	/** Leaves no work on the device. A run that succeeds has seen to that itself. */
	void settle() {
		streams().forEach((stream) -> stream.timeline.settle());
		// A load fills the weights on the legacy stream, which no other waits for.
		this.model.stream(0).timeline.settle();
	}

	private static long sizeOf(long bytes) {
		return Block.alignUp(Math.min(bytes, Request.LARGEST), Block.ALIGNMENT);
	}

	/**
	 * All that a block knows of the attempt that took it. Blocks outlive their runs, and
	 * must not keep a call's inputs, results or model file from being collected.
	 */
	record Taker(ModelContext model, Lane lane, RunCredit credit, boolean isLoad) {

		/** What a block that outlives its attempt takes of the model's credit. */
		long keptBytes(Span span) {
			return (this.isLoad && this.model.groupFor(span.size()) != null) ? 0 : sizeOf(span.size());
		}

	}

}
