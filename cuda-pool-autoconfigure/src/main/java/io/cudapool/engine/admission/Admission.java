package io.cudapool.engine.admission;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;
import java.util.function.Function;

import io.cudapool.engine.admission.Claim.Rank;
import io.cudapool.engine.admission.Losers.Loser;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.memory.FreeWatch;
import io.cudapool.engine.memory.Span;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.Internal;
import io.cudapool.heap.Outcome.Kind;
import org.jspecify.annotations.Nullable;

/**
 * Serves the requests that wait for one device, in the order that the {@link Policy}
 * gives.
 * <p>
 * A <i>pass</i> serves whoever can be served, and only then asks the hooks for what is
 * still short. While anyone waits, every free makes a pass. A waiter joins <i>before</i>
 * its first pass, so no free can slip between the two unseen. A <i>review</i> is a pass
 * on a background thread that also looks at every holder, passer and job, and fails those
 * that wait in vain.
 * <p>
 * Nothing under the lock waits for the GPU or runs users' code. It is taken before a
 * borrowed stream's and the heap's.
 */
@Internal
public final class Admission {

	private static final long REVIEW_NANOS = TimeUnit.MILLISECONDS.toNanos(40);

	private final Lifecycle device;

	private final Ledger ledger;

	private final Policy policy;

	private final Waiters waiters;

	private final Obstacle obstacle;

	private final Hooks hooks;

	private final Shortfalls shortfalls;

	private final PendingRoom pendingRoom;

	private final Refusals refusals;

	private final FreeWatch frees;

	private final Background background;

	private final Function<Request, Attempt> heap;

	private final Runnable review;

	private final ReentrantLock lock = new ReentrantLock();

	/** The waiters that the policy knows. */
	private final Map<Claim, Waiter<?>> listed = new HashMap<>();

	/** The holders, passers and jobs among them. */
	private final Set<Waiter<?>> reviewed = new LinkedHashSet<>();

	private final AtomicBoolean reviewIsDue = new AtomicBoolean();

	private final AtomicBoolean hooksAreDue = new AtomicBoolean();

	/** Wires it up. {@code heap} tries one request without blocking. */
	public Admission(Lifecycle device, Tenants tenants, Waiters waiters, Obstacle obstacle, Hooks hooks, Relief relief,
			PendingRoom pendingRoom, Refusals refusals, FreeWatch frees, Background background,
			Function<Request, Attempt> heap) {
		this.device = device;
		this.ledger = tenants.ledger;
		this.policy = new Policy(this.ledger);
		this.waiters = waiters;
		this.obstacle = obstacle;
		this.hooks = hooks;
		this.shortfalls = new Shortfalls(this.ledger, obstacle, hooks, relief, waiters);
		this.pendingRoom = pendingRoom;
		this.refusals = refusals;
		this.frees = frees;
		this.background = background;
		this.heap = heap;
		this.review = background.coalesced("Reviewing the waiters", () -> locked(this::review));
	}

	/** Makes a pass. */
	public void serve() {
		this.hooks.noteFree();
		locked(this::pass);
	}

	public boolean isInPass() {
		return this.lock.isHeldByCurrentThread();
	}

	/** Has a review made, and returns at once. */
	public void reviewSoon() {
		this.review.run();
	}

	/** Makes a pass, in which the hooks are asked even if they have answered. */
	public void remind() {
		this.hooksAreDue.set(true);
		serve();
	}

	/**
	 * Fails the waiters that the device or the budgets can no longer serve. It takes no
	 * lock.
	 */
	public void failImpossible() {
		for (Waiter<?> waiter : this.waiters.all()) {
			failIfImpossible(waiter);
		}
		reviewSoon();
	}

	private void failIfImpossible(Waiter<?> waiter) {
		if (!this.device.isSound()) {
			this.waiters.fail(waiter, () -> this.refusals.unavailable(waiter.request.account()));
		}
		else if (this.refusals.isImpossible(waiter.request)) {
			this.waiters.fail(waiter, () -> this.refusals.impossible(waiter.request, " under the new limit"));
		}
	}

	/**
	 * Gives a new waiter its first pass.
	 * @param patient whether to wait for the lock, rather than leave that to a review
	 */
	void admit(Waiter<?> waiter, boolean patient) {
		// It may have missed a change that came after its request was checked.
		failIfImpossible(waiter);
		if (patient) {
			serve();
		}
		else if (!tryServe()) {
			reviewSoon();
		}
		if (waiter.needsReview() && !waiter.hasEnded()) {
			reviewSoon();
		}
	}

	private boolean tryServe() {
		if (this.lock.isHeldByCurrentThread() || !this.lock.tryLock()) {
			return false;
		}
		List<Runnable> deliveries = new ArrayList<>();
		try {
			return this.frees.ifHeapIsFree(() -> pass(deliveries));
		}
		finally {
			this.lock.unlock();
			deliveries.forEach(Runnable::run);
		}
	}

	private void locked(Consumer<List<Runnable>> action) {
		// A buffer that is closed during a pass must not start another.
		if (!this.lock.isHeldByCurrentThread()) {
			List<Runnable> deliveries = new ArrayList<>();
			this.lock.lock();
			try {
				action.accept(deliveries);
			}
			finally {
				this.lock.unlock();
				deliveries.forEach(Runnable::run);
			}
		}
	}

	private void pass(List<Runnable> deliveries) {
		List<Waiter<?>> arrivals = new ArrayList<>();
		boolean askAgain = this.hooksAreDue.getAndSet(false);
		catchUp(arrivals);
		Obstacle.Refused refused = null;
		while (!this.listed.isEmpty() && this.device.isSound()) {
			Claim claim = this.policy.next((refused != null) ? refused.size() - 1 : Long.MAX_VALUE,
					this.obstacle.largestEver(), this.shortfalls.leavingBytes());
			if (claim == null) {
				break;
			}
			long used = this.ledger.used();
			Kind refusal = tryToServe(waiterOf(claim), deliveries);
			// Requests that do not queue may have come meanwhile. A budget that one of
			// them
			// used up says nothing of other accounts, and the policy sees it by now.
			if (refusal != null && refusal != Kind.QUOTA) {
				refused = new Obstacle.Refused(claim.size(), refusal, Math.max(used, this.ledger.used()));
				this.obstacle.note(refused);
			}
		}
		this.obstacle.update(refused);
		for (Waiter<?> waiter : arrivals) {
			settleIn(waiter);
		}
		if (this.shortfalls.canHelp() && !this.listed.isEmpty() && this.device.isSound()) {
			List<Waiter<?>> fronts = new ArrayList<>(
					arrivals.stream().filter((waiter) -> waiter.isPasser() || waiter.timeoutNanos == 0).toList());
			this.policy.fronts(this.obstacle.largestEver()).forEach((claim) -> fronts.add(waiterOf(claim)));
			Log.quietly("Asking the reclaim hooks", () -> this.shortfalls.ask(fronts, askAgain));
		}
		// Only now, so that even a timeout of 0 has started the hooks.
		arrivals.forEach((waiter) -> waiter.tried = true);
		this.frees.set(this, () -> !this.listed.isEmpty());
	}

	/** Tells the policy who has come and gone. */
	private void catchUp(List<Waiter<?>> arrivals) {
		for (Waiter<?> waiter = this.waiters.poll(); waiter != null; waiter = this.waiters.poll()) {
			if (waiter.hasEnded()) {
				unlist(waiter);
			}
			else {
				this.listed.put(waiter.claim, waiter);
				this.policy.add(waiter.claim);
				if (waiter.needsReview()) {
					this.reviewed.add(waiter);
				}
				arrivals.add(waiter);
			}
		}
		this.frees.set(this, () -> !this.listed.isEmpty());
	}

	private void unlist(Waiter<?> waiter) {
		if (this.listed.remove(waiter.claim) != null) {
			this.policy.remove(waiter.claim);
			this.reviewed.remove(waiter);
		}
	}

	/** Returns the heap's refusal, or null once the waiter is gone. */
	private @Nullable Kind tryToServe(Waiter<?> waiter, List<Runnable> deliveries) {
		Span found = null;
		try {
			if (Refusals.isOfRemovedTenant(waiter.request)) {
				// The removal lifts its limit before it looks at the waiters.
				failIfImpossible(waiter);
			}
			Attempt attempt = waiter.attempt(this.heap);
			Span span = (attempt != null) ? attempt.span() : null;
			found = span;
			if (attempt != null && span == null) {
				this.pendingRoom.followUp(attempt.outcome());
				return attempt.outcome().kind();
			}
			if (span != null && this.waiters.end(waiter)) {
				this.waiters.forget(waiter);
				deliveries.add(() -> this.waiters.tell(waiter, () -> waiter.deliver(span)));
			}
			else if (span != null) {
				deliveries.add(() -> Log.quietly("Giving back memory that came too late", () -> waiter.discard(span)));
			}
		}
		catch (RuntimeException | Error ex) {
			if (found != null) {
				// The Java heap ran out before its delivery was arranged.
				found.releases().discard(found);
				waiter.future.fail(ex);
			}
			this.waiters.fail(waiter, () -> ex);
		}
		unlist(waiter);
		return null;
	}

	/**
	 * Only now is it known that a new waiter must wait, so only now can a full queue
	 * refuse it.
	 */
	private void settleIn(Waiter<?> waiter) {
		if (!waiter.hasEnded() && waiter.timeoutNanos > 0) {
			if (!waiter.isPasser() && waiter.claim.account().queued.get() >= this.refusals.maxWaiters) {
				refuse(waiter, Reason.QUEUE_FULL);
			}
			else {
				this.waiters.markQueued(waiter);
			}
		}
	}

	@SuppressWarnings("FutureReturnValueIgnored")
	private void review(List<Runnable> deliveries) {
		long start = System.nanoTime();
		this.reviewed.forEach(this::promoteIfFollowed);
		pass(deliveries);
		if (this.reviewed.isEmpty() || !this.device.isSound()) {
			return;
		}
		if (this.reviewIsDue.compareAndSet(false, true)) {
			this.background.after(REVIEW_NANOS, () -> {
				this.reviewIsDue.set(false);
				reviewSoon();
			});
		}
		Losers search = new Losers(this.ledger, this.reviewed);
		List<Loser> losers = search.find(this.obstacle.largestUnfragmented(), this.obstacle.largestProven());
		Map<Waiter<?>, Reason> inVain = new LinkedHashMap<>();
		losers.forEach((loser) -> inVain.put(loser.waiter(), Reason.DEADLOCK));
		for (Waiter<?> waiter : this.reviewed) {
			Kind kind = waiter.isPasser() ? this.obstacle.of(waiter.claim) : null;
			if (kind != null && !Obstacle.isPassing(kind)) {
				inVain.put(waiter, Refusals.reasonOf(kind));
			}
		}
		this.shortfalls.ask(inVain.keySet(), false);
		inVain.keySet().removeIf((waiter) -> !isBeyondHelp(waiter, start));
		List<Loser> due = losers.stream().filter((loser) -> inVain.containsKey(loser.waiter())).toList();
		due.forEach(this::fail);
		if (!due.isEmpty()) {
			search.noteFailed();
		}
		inVain.forEach((waiter, reason) -> {
			if (waiter.isPasser()) {
				refuse(waiter, reason);
			}
		});
	}

	/** A job with holders in line behind it must go first, as they would. */
	private void promoteIfFollowed(Waiter<?> waiter) {
		Claim claim = waiter.claim;
		if (claim.rank() == Rank.NEWCOMER && waiter.job != null && waiter.job.keepsMemory()) {
			Claim promoted = new Claim(claim.account(), claim.size(), Rank.HOLDER, claim.arrival());
			this.listed.put(promoted, waiter);
			this.policy.add(promoted);
			waiter.claim = promoted;
			this.listed.remove(claim);
			this.policy.remove(claim);
		}
	}

	private boolean isBeyondHelp(Waiter<?> waiter, long moment) {
		return !waiter.isRelieved && (this.shortfalls.hadAnswer(waiter, moment)
				|| (!waiter.isPasser() && waiter.age() > Losers.GRACE_NANOS));
	}

	private void fail(Loser loser) {
		Job job = loser.waiter().job;
		Job behind = loser.behind();
		if (behind != null) {
			Turns line = Objects.requireNonNull(job).turn;
			if (line != null) {
				line.expel(behind);
			}
			return;
		}
		if (job != null && loser.forGood()) {
			job.loseForGood();
		}
		refuse(loser.waiter(), Reason.DEADLOCK);
	}

	private void refuse(Waiter<?> waiter, Reason reason) {
		this.waiters.fail(waiter, () -> this.refusals.refuse(waiter.request, reason, ""));
		unlist(waiter);
		// It may have held others up.
		reviewSoon();
	}

	private Waiter<?> waiterOf(Claim claim) {
		return Objects.requireNonNull(this.listed.get(claim));
	}

}
