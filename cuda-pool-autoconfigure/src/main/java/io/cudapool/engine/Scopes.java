package io.cudapool.engine;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Executor;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Holding;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.memory.FreeWatch;
import io.cudapool.engine.memory.Releases;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.spill.Groups;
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

	final Releases releases;

	final FreeWatch frees;

	final boolean zeroAlways;

	final Groups groups;

	private final ThreadLocal<OfThread> ofThread = ThreadLocal.withInitial(OfThread::new);

	Scopes(Streams streams, CompletionCallbacks completionCallbacks, Executor workers, Allocations allocations,
			Releases releases, FreeWatch frees, boolean zeroAlways, Groups groups) {
		this.groups = groups;
		this.workers = workers;
		this.streams = streams;
		this.completionCallbacks = completionCallbacks;
		this.allocations = allocations;
		this.releases = releases;
		this.frees = frees;
		this.zeroAlways = zeroAlways;
	}

	public Scope open(Account account, @Nullable String label, Duration timeout, Scope.Style style) {
		this.allocations.refusals.requireUsable(account);
		int place = -1;
		try {
			place = this.streams.lend();
			Scope scope = new Scope(this, place, this.streams.streamAt(place), account, label, timeout, style);
			adopt(scope);
			return scope;
		}
		catch (RuntimeException | Error ex) {
			if (place >= 0) {
				this.streams.giveBack(place);
			}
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
		if (scope.style != Scope.Style.ASYNCHRONOUS
				&& (before == null || (!before.isCurrent() && !scope.isConfined()))) {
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
		else if (with != null && !scope.isConfined()) {
			with.handsOn = true;
		}
	}

	/**
	 * What stays in use while the calling thread blocks, perhaps for a scope's request.
	 */
	List<Holding> holdings(@Nullable Scope asking) {
		List<Holding> holdings = new ArrayList<>();
		if (asking != null && asking.heldBytes() > 0) {
			holdings.add(new Held(asking, null));
		}
		if (asking != null) {
			holdings.addAll(asking.groups());
		}
		OfThread current = this.ofThread.get();
		for (Scope scope : current.scopes) {
			if (scope != asking && scope.with == current && (scope.isConfined() || !current.handsOn)) {
				scope.groups().forEach((group) -> holdings.add(scope.isConfined() ? group : group.presumed()));
				if (scope.heldBytes() > 0) {
					holdings.add(new Held(scope, scope.isConfined() ? null : current));
				}
			}
		}
		holdings.addAll(Groups.heldByReload());
		return holdings;
	}

	/**
	 * A scope that waits with a request.
	 *
	 * @param presumedWith the thread that it is presumed to stay with; null if it surely
	 * waits
	 */
	private record Held(Scope scope, @Nullable OfThread presumedWith) implements Holding {

		@Override
		public Object owner() {
			return this.scope;
		}

		@Override
		public Account account() {
			return this.scope.account;
		}

		@Override
		public long heldBytes() {
			boolean left = this.presumedWith != null
					&& (this.scope.with != this.presumedWith || this.presumedWith.handsOn);
			return left ? 0 : this.scope.heldBytes();
		}

		@Override
		public boolean isPresumed() {
			return this.presumedWith != null;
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
				this.scopes.removeIf((old) -> old.with != this || old.isClosed());
				this.nextPruning = 8 + 2 * this.scopes.size();
			}
			if (!this.handsOn || !this.scopes.contains(scope)) {
				this.scopes.add(scope);
			}
		}

	}

}
