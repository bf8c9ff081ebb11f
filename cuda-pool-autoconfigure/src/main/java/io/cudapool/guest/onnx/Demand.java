package io.cudapool.guest.onnx;

import java.util.List;

import io.cudapool.engine.admission.RunCredit;
import io.cudapool.engine.admission.Spillable;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.base.Text;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import org.jspecify.annotations.Nullable;

/** The credit that a {@link Call} asks for, which grows each time that it runs short. */
final class Demand {

	/** How much more than last time it asks for, if its credit could not be placed. */
	private static final long LEAST_STEP = 2 << 20;

	private final ModelContext model;

	private final Call.Terms terms;

	private final RunCredit credit;

	private final List<Spillable> groups;

	private long least;

	/** -1 until it first asks. */
	private long expected = -1;

	/** {@code groups} are those that must be on the card beside it. */
	Demand(ModelContext model, Call.Terms terms, RunCredit credit, List<Spillable> groups) {
		this.model = model;
		this.terms = terms;
		this.credit = credit;
		this.groups = groups;
	}

	/** For a run it includes one of the model's lanes. */
	Ticket ticket() {
		if (this.expected < 0) {
			this.expected = this.terms.isLoad() ? this.terms.size() : this.model.peaks.expected(this.terms.size());
		}
		return Ticket.credit(this.credit, this.least, this.expected, this.terms.isLoad() ? null : this.model.lanes);
	}

	/**
	 * Asks for more from now on and returns null, or returns why that is no use.
	 * @param peak the most that the failed attempt held, or asked to hold
	 * @param promised the credit that it had
	 * @param late whether the call's time is up
	 */
	@Nullable Throwable raise(CudaOutOfMemoryException shortage, long peak, long promised, boolean late) {
		long room = this.model.device.roomEver(this.credit.payer()) - this.groups.stream()
			.filter((group) -> group.account() == this.credit.payer())
			.mapToLong(Spillable::heldBytes)
			.sum();
		String name = "The model " + Text.quote(this.model.name);
		String tenant = this.credit.payer().name;
		if (peak > room) {
			return explained(shortage, Reason.TOO_LARGE,
					name + " needs at least " + Text.bytes(peak) + " at once, and can have only "
							+ Text.bytes(Math.max(0, room)) + " beside the long-lived memory"
							+ (tenant.isEmpty() ? "" : ", as one of tenant " + Text.quote(tenant)) + ". "
							+ (this.terms.isLoad() ? "Close other models, make them spillable" : "Use smaller inputs")
							+ ", or raise the limit. Largest holders: " + this.model.device.describeHolders() + ".");
		}
		if (!this.terms.isLoad()) {
			this.model.peaks.noteAtLeast(this.terms.size(), peak);
		}
		if (!this.terms.repeatable() || late || this.least >= room) {
			return explained(shortage, shortage.reason(), name + " is short of memory. " + shortage.getMessage());
		}

		long had = Math.max(this.least, promised);
		this.least = Math.min(room,
				(peak > had) ? peak : Math.max(peak, this.least + Math.max(LEAST_STEP, this.least / 8)));
		this.expected = 2 * Math.min(room, Math.max(this.expected, peak));
		return null;
	}

	/** Counts a shortage that ends the call, and returns what its caller gets. */
	private Throwable explained(CudaOutOfMemoryException shortage, Reason reason, String message) {
		CudaOutOfMemoryException failure = new CudaOutOfMemoryException(reason, shortage.requestedBytes(), message);
		failure.initCause(shortage);
		this.model.device.countRefusal(this.credit.payer(), failure);
		return failure;
	}

}
