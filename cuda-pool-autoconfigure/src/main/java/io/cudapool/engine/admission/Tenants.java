package io.cudapool.engine.admission;

import java.lang.System.Logger.Level;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.Supplier;

import io.cudapool.engine.base.Checks;
import io.cudapool.engine.base.Failures;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.error.Internal;
import io.cudapool.error.InvalidSettingException;
import io.cudapool.heap.Heap;
import io.cudapool.heap.PagedPlacement;
import io.cudapool.heap.Quota;
import io.cudapool.heap.Reach;
import org.jspecify.annotations.Nullable;

/**
 * One device's limit and tenants, which may change at any time. The heap's lock guards
 * each change, so one that is refused leaves nothing behind.
 */
@Internal
public final class Tenants {

	/** The account of the requests that name no tenant. */
	public final Account anonymous;

	final Ledger ledger;

	private final int device;

	private final Heap heap;

	private final Failures failures;

	private final Map<String, Account> byName = new ConcurrentHashMap<>();

	/** The same by their {@link #bare} names, in order of creation. */
	private final Map<String, Account> ordered = Collections.synchronizedMap(new LinkedHashMap<>());

	private final List<Consumer<Account>> listeners = new CopyOnWriteArrayList<>();

	private final AtomicBoolean warned = new AtomicBoolean();

	private volatile boolean everHadOne;

	public Tenants(int device, Heap heap, Failures failures) {
		this.failures = failures;
		this.device = device;
		this.heap = heap;
		this.ledger = new Ledger(heap.capacity());
		this.anonymous = new Account(this.ledger, "");
	}

	/** Whether free memory may hold another tenant's data. */
	public boolean everHadOne() {
		return this.everHadOne;
	}

	public boolean has(String name) {
		return this.byName.containsKey(name);
	}

	/** How the tenant that the configuration would take a name for is spelt; or null. */
	public @Nullable String spellingOf(String name) {
		Account account = this.ordered.get(bare(name));
		return (account != null) ? account.name : null;
	}

	private static String bare(String name) {
		return name.strip().toLowerCase(Locale.ROOT).replace("-", "").replace("_", "");
	}

	public Account named(String name) {
		Account account = this.byName.get(name);
		if (account == null) {
			throw unknown(name);
		}
		return account;
	}

	/** Counts a request that names no present tenant, and returns its exception. */
	IllegalArgumentException unknown(String name) {
		IllegalArgumentException failure = new IllegalArgumentException(
				"There is no tenant " + Text.quote(name) + " on device " + this.device + ", only "
						+ all().stream().limit(20).map((account) -> Text.plain(account.name)).toList()
						+ ". Add it under cuda.pool.tenants, or with setTenant.");
		this.failures.unknownTenant.add(failure);
		return failure;
	}

	/** Throws what {@link #set} would, and changes nothing. */
	public void check(String name, long guaranteed, long limit) {
		Checks.requireTenantName(name);
		String spelling = spellingOf(name);
		if (spelling != null && !spelling.equals(name)) {
			// Not merged, since two customers would then share a budget and cached
			// blocks.
			throw new InvalidSettingException("tenants", name, "It looks like the tenant " + Text.quote(spelling) + ".",
					"Spell it so, or make the two differ in more than case, dashes, underscores and outer spaces.",
					this.device);
		}
		String setting = "tenants." + Text.plain(name) + ".guaranteed";
		if (guaranteed > limit) {
			throw new InvalidSettingException(setting, Text.bytes(guaranteed),
					"It is above the tenant's limit of " + Text.bytes(limit) + ".", "Lower it, or raise that limit.",
					this.device);
		}
		Account present = this.byName.get(name);
		long room = this.heap.limit() - this.ledger.guaranteed() + ((present != null) ? present.guaranteed : 0);
		if (guaranteed > room) {
			throw new InvalidSettingException(setting, Text.bytes(guaranteed),
					"The other guarantees leave only " + Text.bytes(room) + " of the pool's limit of "
							+ Text.bytes(this.heap.limit()) + ".",
					"Lower it or another guarantee, or raise the limit.", this.device);
		}
	}

	/** Adds or changes a tenant. */
	public void set(String name, long guaranteed, long limit) {
		change(Reach.FREED, () -> {
			check(name, guaranteed, limit);
			this.everHadOne = true;
			Account account = this.byName.containsKey(name) ? named(name) : new Account(this.ledger, name);
			this.ledger.setBudget(account, guaranteed, limit);
			this.ordered.put(bare(name), account);
			this.byName.put(name, account);
			return account;
		});
	}

	/**
	 * Removes a tenant, whose open buffers count as shared from now on. Returns whether
	 * there was one.
	 */
	public boolean remove(String name) {
		return change(Reach.ALL, () -> {
			Account account = this.byName.remove(name);
			if (account != null) {
				this.ordered.remove(bare(name));
				account.removed = true;
				this.ledger.setBudget(account, 0, Long.MAX_VALUE);
			}
			return account;
		});
	}

	/** Throws unless the guarantees fit in a limit of the pool. */
	public void checkLimit(long limit, Object written) {
		if (this.ledger.guaranteed() > limit) {
			throw new InvalidSettingException("limit", written,
					"The tenants are guaranteed " + Text.bytes(this.ledger.guaranteed()) + " in all.",
					"Raise the limit, or lower the guarantees under cuda.pool.tenants.", this.device);
		}
	}

	/** Sets the pool's limit. {@code written} is its form in an error. */
	public void setLimit(long limit, Object written) {
		change(Reach.FREED, () -> {
			checkLimit(limit, written);
			this.heap.setLimit(limit);
			return this.anonymous;
		});
	}

	/** Takes note of a heap that has changed its allocator. */
	public void followHeap() {
		change(Reach.FREED, () -> this.anonymous);
	}

	/** {@code change} returns the account that it has changed, if any. */
	private boolean change(Reach reach, Supplier<@Nullable Account> change) {
		Account changed = this.heap.locked(() -> {
			// Cached blocks were handed out under the old budgets, and a hit checks none.
			this.heap.suspendCaching(reach);
			try {
				return change.get();
			}
			finally {
				this.ledger.setLimit(this.heap.capacity());
				this.heap.resumeCaching(reach);
			}
		});
		if (changed != null) {
			this.listeners.forEach((listener) -> Log.quietly("A listener to budgets", () -> listener.accept(changed)));
		}
		warnOfWeakGuarantees();
		return changed != null;
	}

	/**
	 * Has a listener told after each change, with no lock held, until the result is run.
	 * It is given the account without a name for the pool's limit.
	 */
	public Runnable watch(Consumer<Account> afterChange) {
		this.listeners.add(afterChange);
		return () -> this.listeners.remove(afterChange);
	}

	/** Only movable pages let free bytes serve any request. */
	private void warnOfWeakGuarantees() {
		if (this.ledger.guaranteed() > 0 && !(this.heap.placement() instanceof PagedPlacement)
				&& !this.warned.getAndSet(true)) {
			Log.at(Level.WARNING, "Device " + this.device
					+ " has tenants with a guarantee, but only the paged allocator can keep"
					+ " one. With segmented or driver, other tenants' buffers can leave the free memory in pieces, and a request"
					+ " within its guarantee then waits or is refused. Set cuda.pool.allocator to paged if the device allows it.");
		}
	}

	/** Counts long-lived bytes. Called under the heap's lock. */
	public void countLongLived(@Nullable Quota quota, long bytes) {
		if (quota != null && quota.payer() instanceof Account account) {
			this.ledger.countLongLived(account, bytes);
		}
	}

	/** The most that the limits leave an account beside the long-lived memory. */
	public long roomEver(Account account) {
		return this.ledger.room(account, this.ledger.longLived, this.ledger.limit());
	}

	long usedBytes(Account account) {
		return Math.max(0, account.used - account.unspentCredit - this.heap.cachedBytes(account));
	}

	private List<Account> all() {
		return List.copyOf(this.ordered.values());
	}

	public List<Figures> figures() {
		return all().stream()
			.map((account) -> new Figures(account.name, account.guaranteed, Math.min(account.limit, this.heap.limit()),
					usedBytes(account), (int) account.tickets.stream().filter(Ticket::isWaiting).count(),
					account.failures.sum(), account.limit))
			.toList();
	}

	/** {@code limit} is the lower of its own and the pool's. */
	public record Figures(String name, long guaranteed, long limit, long used, int waiting, long failures,
			long ownLimit) {

	}

}
