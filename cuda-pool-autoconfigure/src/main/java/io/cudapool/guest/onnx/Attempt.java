package io.cudapool.guest.onnx;

import java.util.HashSet;
import java.util.List;
import java.util.Set;

import io.cudapool.Internals;
import io.cudapool.engine.admission.Grant;
import io.cudapool.engine.admission.Need;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * One try at a load or a run, and the memory that ONNX Runtime takes during it. Only its
 * own thread allocates, but any thread may free, even after the attempt.
 */
final class Attempt {

	/** Why an allocation failed, since ONNX Runtime passes on only a message. */
	@Nullable Throwable failure;

	/** The most that it has held, or asked to hold. */
	long peak;

	private final ModelContext model;

	private final RunCredit credit;

	private final Grant grant;

	private final Job job;

	/** Guarded by the monitor, like the rest. */
	private final Set<Span> open = new HashSet<>();

	private long held;

	private boolean ended;

	Attempt(ModelContext model, RunCredit credit, Grant grant, Job job) {
		this.model = model;
		this.credit = credit;
		this.grant = grant;
		this.job = job;
	}

	Span take(long bytes) {
		this.peak = Math.max(this.peak, held() + sizeOf(bytes));
		DeviceStream stream = Internals.stream(this.model.stream);
		Group group = this.job.isLoad() ? this.model.groupFor(bytes) : null;
		Span span;
		if (group != null) {
			this.model.device.lowerCredit(this.grant, bytes);
			span = group.allocate(stream, bytes, this::terms);
		}
		else {
			span = this.model.device.allocate(stream, bytes, this.credit, this::terms);
		}
		try {
			span.label(this.model.name);
			synchronized (this) {
				this.open.add(span);
				this.held += sizeOf(bytes);
			}
			return span;
		}
		catch (RuntimeException | Error ex) {
			span.close();
			throw ex;
		}
	}

	/**
	 * Beyond its credit it takes what is free, or what idle groups can give. Only a run
	 * that cannot begin again queues, and holds its memory meanwhile.
	 */
	private Need terms(Need need) {
		this.job.bound(need).cancelledWhen(this.job::isCancelled).partOf(this.grant);
		if (this.job.isRepeatable()) {
			return need.withoutQueueing();
		}
		this.model.device.endCredit(this.grant);
		return need.holding(this.grant.holdings(this::held));
	}

	private synchronized long held() {
		return this.held;
	}

	/** Called when ONNX Runtime has freed a span. */
	synchronized void returned(Span span) {
		if (this.open.remove(span)) {
			this.held -= sizeOf(span.size());
			this.credit.keep(this.ended ? -keptBytes(span) : 0);
		}
	}

	/**
	 * What ONNX Runtime still holds is its own to free: the weights, an operator's cache,
	 * or on the CPU the results.
	 */
	void end() {
		List<Span> survivors;
		synchronized (this) {
			this.ended = true;
			survivors = List.copyOf(this.open);
			survivors.forEach((span) -> this.credit.keep(keptBytes(span)));
		}
		for (Span span : (this.job.isLoad() || !this.model.backend.simulated()) ? survivors : List.<Span>of()) {
			try {
				span.markLongLived();
			}
			catch (IllegalStateException ex) {
				// Another thread has freed it, or the pool is closed.
			}
		}
	}

	private long keptBytes(Span span) {
		return (this.job.isLoad() && this.model.groupFor(span.size()) != null) ? 0 : sizeOf(span.size());
	}

	private static long sizeOf(long bytes) {
		return Block.alignUp(Math.min(bytes, Request.LARGEST), Block.ALIGNMENT);
	}

	/** What an attempt must know of its load or run. */
	interface Job {

		boolean isLoad();

		boolean isRepeatable();

		boolean isCancelled();

		/** Gives a need the call's one deadline, and its observer. */
		Need bound(Need need);

	}

}
