package io.cudapool.engine.admission;

import java.util.List;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * One call that allocates piece by piece and can begin again, such as a model's run. Its
 * <i>pieces</i> go back each time that it loses a deadlock. What its caller <i>keeps</i>
 * stays until the call ends, as does what the callers behind it in its {@link Turns}
 * keep.
 * <p>
 * It is among the holdings of each of its requests, with no bytes of its own.
 */
@Internal
public final class Job implements Holding {

	/** What its caller held when it began. */
	final List<Holding> kept;

	/**
	 * The most that it has been seen to need at once. Guarded by the admission's lock.
	 */
	long need;

	/** The line whose turn it has, if any. */
	volatile @Nullable Turns turn;

	private final Account account;

	private final long start = System.nanoTime();

	private volatile boolean lost;

	public Job(Account account, List<Holding> kept) {
		this.account = account;
		this.kept = kept;
	}

	/** The job that made a request, if any. */
	static @Nullable Job of(Request request) {
		for (Holding holding : request.holdings()) {
			if (holding instanceof Job job) {
				return job;
			}
		}
		return null;
	}

	/** The nanoseconds since it began. */
	public long age() {
		return System.nanoTime() - this.start;
	}

	/** Whether any caller's memory stays in use until it ends. */
	public boolean keepsMemory() {
		Turns line = this.turn;
		return !this.kept.isEmpty() || (line != null && line.hasKeepers());
	}

	/** The jobs that wait for it and whose callers keep memory, in order of arrival. */
	List<Job> keepersBehind() {
		Turns line = this.turn;
		return (line != null) ? line.keepers() : List.of();
	}

	/** Whether it has lost a deadlock that beginning again would not end. */
	public boolean hasLostForGood() {
		return this.lost;
	}

	void loseForGood() {
		this.lost = true;
	}

	@Override
	public Object owner() {
		return this;
	}

	@Override
	public Account account() {
		return this.account;
	}

	@Override
	public long heldBytes() {
		return 0;
	}

}
