package io.cudapool.engine;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Executor;

import io.cudapool.engine.Scope.Style;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.memory.FreeWatch;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.spill.Groups;
import io.cudapool.engine.spill.Restores;
import io.cudapool.engine.stream.CompletionCallbacks;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.engine.stream.Streams;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Opens one device's scopes, and knows which of them stand still when a thread blocks for
 * memory.
 * <p>
 * A scope is <i>with</i> the thread that last used it. If it ends with a call on that
 * thread, it surely waits with the thread. One that its user closes may have been handed
 * on unseen, so it is only <i>presumed</i> to, and not even that on a thread which has
 * handed one on before.
 */
@Internal
public final class Scopes {

	final Streams streams;

	/** Like the next, it runs the pool's own steps and none of users' code. */
	final CompletionCallbacks completionCallbacks;

	final Executor workers;

	final Allocations allocations;

	final FreeWatch frees;

	final Groups groups;

	private final ThreadLocal<OfThread> ofThread = ThreadLocal.withInitial(OfThread::new);

	Scopes(Streams streams, CompletionCallbacks completionCallbacks, Executor workers, Allocations allocations,
			FreeWatch frees, Groups groups) {
		this.groups = groups;
		this.workers = workers;
		this.streams = streams;
		this.completionCallbacks = completionCallbacks;
		this.allocations = allocations;
		this.frees = frees;

	}

	public Scope open(Account account, @Nullable String label, Duration timeout, Style style) {
		this.allocations.refusals.requireUsable(account);
		int place = this.streams.lend();
		try {
			Scope scope = new Scope(this, place, this.streams.streamAt(place), account, label, timeout, style);
			adopt(scope);
			return scope;
		}
		catch (RuntimeException | Error ex) {
			this.streams.giveBack(place);
			this.allocations.refusals.countError(account, ex);
			throw ex;
		}
	}

	/**
	 * A blocking request outside any scope, which still keeps its thread's scopes
	 * waiting.
	 */
	public Span acquire(DeviceStream stream, long bytes, Account account, Duration timeout) {
		return this.allocations.acquire(new Request(stream, bytes, account), timeout, false, () -> holdings(null),
				null);
	}

	/** Notes that the calling thread uses a scope. */
	void adopt(Scope scope) {
		OfThread before = scope.with;
		if ((before == null) ? scope.style != Style.ASYNCHRONOUS : scope.style == Style.OPEN && !before.isCurrent()) {
			if (before != null) {
				before.handsOn = true;
			}
			OfThread now = this.ofThread.get();
			scope.with = now;
			now.add(scope);
		}
	}

	/** Notes that a scope has ended. */
	void forget(Scope scope) {
		OfThread with = scope.with;
		if (with != null && with.isCurrent()) {
			with.scopes.remove(scope);
		}
		else if (with != null && scope.style != Style.CONFINED) {
			with.handsOn = true;
		}
	}

	/**
	 * What stays in use while the calling thread blocks, perhaps for a scope's request.
	 */
	List<Holding> holdings(@Nullable Scope asking) {
		List<Holding> holdings = new ArrayList<>();
		OfThread current = this.ofThread.get();
		if (asking != null) {
			addHoldings(holdings, asking, null);
		}
		for (Scope scope : current.scopes) {
			if (scope != asking && scope.with == current && (scope.style == Style.CONFINED || !current.handsOn)) {
				addHoldings(holdings, scope, (scope.style == Style.CONFINED) ? null : current);
			}
		}
		holdings.addAll(Restores.heldByThisThread());
		return holdings;
	}

	/**
	 * {@code with} is the thread that it is presumed to stay with; null if it surely
	 * waits.
	 */
	private static void addHoldings(List<Holding> holdings, Scope scope, @Nullable OfThread with) {
		for (Group group : scope.groups) {
			holdings.add(new Holding(group, group.account(), group::heldBytes, with != null, null));
		}
		if (scope.heldBytes() > 0) {
			holdings.add(new Holding(scope, scope.account,
					() -> (with != null && (scope.with != with || with.handsOn)) ? 0 : scope.heldBytes(), with != null,
					null));
		}
	}

	/** The scopes that one thread has used. Only that thread touches the list. */
	static final class OfThread {

		private final Thread thread = Thread.currentThread();

		private final List<Scope> scopes = new ArrayList<>(2);

		private int nextPruning = 8;

		private volatile boolean handsOn;

		private boolean isCurrent() {
			return Thread.currentThread().equals(this.thread);
		}

		private void add(Scope scope) {
			if (this.scopes.size() >= this.nextPruning) {
				this.scopes.removeIf((old) -> old.with != this || old.closed);
				this.nextPruning = 8 + 2 * this.scopes.size();
			}
			if (!this.handsOn || !this.scopes.contains(scope)) {
				this.scopes.add(scope);
			}
		}

	}

}
