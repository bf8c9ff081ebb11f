package io.cudapool.engine.memory;

import java.lang.System.Logger.Level;
import java.lang.ref.WeakReference;
import java.time.Duration;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongSupplier;
import java.util.function.Predicate;

import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.Log;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Watches some or all of one device's buffers, of every kind, and reports those that are
 * collected unclosed or held too long. It frees none by itself, since its address may be
 * in use, apart from the {@link UntouchedBuffers}.
 * <p>
 * Sampling spends a <i>credit</i> that is renewed each second. A quiet service thus has
 * every buffer watched, and a busy one pays a fixed price however fast it allocates.
 */
@Internal
public final class LeakTracker {

	private static final int SAMPLES_PER_SECOND = 64;

	/** Sampling pauses while this many watched buffers are open. */
	private static final int MOST_SAMPLES = 10_000;

	private static final int MOST_REMEMBERED_PLACES = 1000;

	private static final int FRAMES_KEPT = 32;

	public final UntouchedBuffers untouched = new UntouchedBuffers();

	private final int device;

	private final Mode mode;

	private final long thresholdNanos;

	private final LongSupplier clock;

	private final Runnable onCreditChange;

	private final Map<Long, Watch> watches = new ConcurrentHashMap<>();

	/** Starts anywhere, so that another pool's report matches nothing here. */
	private final AtomicLong ids = new AtomicLong(ThreadLocalRandom.current().nextLong());

	private final AtomicInteger credit = new AtomicInteger();

	private final AtomicLong reported = new AtomicLong();

	/** The stacks that were logged, each of which is logged once. */
	private final Set<List<StackTraceElement>> logged = new HashSet<>();

	/** {@code onCreditChange} is told when {@link #wantsBuffers} may have changed. */
	public LeakTracker(int device, Mode mode, Duration threshold, LongSupplier clock, Runnable onCreditChange) {
		this.device = device;
		this.mode = mode;
		this.thresholdNanos = Background.nanos(threshold);
		this.clock = clock;
		this.onCreditChange = onCreditChange;
		this.credit.set(freshCredit());
	}

	/** Whether the next buffer must be shown to {@link #consider}. */
	public boolean wantsBuffers() {
		return this.mode == Mode.ALL || this.credit.get() > 0;
	}

	public void renewCredit() {
		this.credit.set(freshCredit());
		this.onCreditChange.run();
	}

	/** It varies, so that it cannot fall into step with a fixed pattern of requests. */
	private int freshCredit() {
		return (this.mode == Mode.SAMPLED) ? SAMPLES_PER_SECOND + ThreadLocalRandom.current().nextInt(-8, 9) : 0;
	}

	/**
	 * Watches a new buffer if it is its turn.
	 * @param holder the object that the user holds, and closes it through
	 * @param owner another object that closes it, such as its scope
	 * @param origin where it was asked for, or null for here
	 */
	public void consider(Span span, String kind, Object holder, @Nullable Object owner, @Nullable Throwable origin) {
		if (span.size() > 0 && isDue(span.has(Span.MISS)) && span.tryRetain()) {
			try {
				Lease lease = Lease.attachTo(span.block());
				lease.watch = watch(new TrackedSpan(kind, span, lease), holder, owner, origin);
			}
			finally {
				span.relinquish();
			}
		}
	}

	/**
	 * The caller's stack, for a buffer that another thread will hand out; null if none is
	 * watched.
	 */
	public @Nullable Throwable origin() {
		return (this.mode != Mode.OFF) ? new Throwable() : null;
	}

	/** Whether it is a new buffer's turn. One that needed new memory always has it. */
	public boolean isDue(boolean miss) {
		return this.mode == Mode.ALL
				|| (this.mode == Mode.SAMPLED && (spendCredit() || miss) && this.watches.size() < MOST_SAMPLES);
	}

	/**
	 * Watches memory until {@link Watch#end}; the parameters are those of
	 * {@link #consider}.
	 */
	public Watch watch(Tracked memory, Object holder, @Nullable Object owner, @Nullable Throwable origin) {
		Watch watch = new Watch(memory, holder, owner, (origin != null) ? origin : new Throwable());
		this.watches.put(watch.id, watch);
		return watch;
	}

	private boolean spendCredit() {
		if (this.credit.get() <= 0) {
			return false;
		}
		if (this.credit.decrementAndGet() <= 0) {
			this.onCreditChange.run();
		}
		return true;
	}

	/** Counts and logs the buffers that have become suspect. */
	public void check() {
		this.untouched.reclaim();
		logSuspects();
	}

	private synchronized void logSuspects() {
		long now = this.clock.getAsLong();
		for (Watch watch : this.watches.values()) {
			if (!watch.counted && watch.isSuspect(now)) {
				watch.counted = true;
				this.reported.incrementAndGet();
				Leak leak = watch.report(now);
				if (this.logged.size() >= MOST_REMEMBERED_PLACES) {
					this.logged.clear();
				}
				if (this.logged.add(leak.allocatedAt())) {
					Log.at(Level.WARNING, "Suspected leak on device " + this.device
							+ ". Close the buffer, or call markLongLived() if it is meant to stay: " + leak.describe());
				}
			}
		}
	}

	/** How many buffers have ever been suspected. */
	public long reported() {
		return this.reported.get();
	}

	/** Largest first, like {@link #open}. */
	public List<Leak> suspects() {
		long now = this.clock.getAsLong();
		return reports((watch) -> watch.isSuspect(now), now);
	}

	/** Every watched buffer that is open, suspect or not. */
	public List<Leak> open() {
		return reports((watch) -> watch.memory.isOpen(), this.clock.getAsLong());
	}

	private List<Leak> reports(Predicate<Watch> chosen, long now) {
		return this.watches.values()
			.stream()
			.filter(chosen)
			.map((watch) -> watch.report(now))
			.sorted(Comparator.comparingLong(Leak::sizeBytes).reversed().thenComparingLong(Leak::address))
			.toList();
	}

	/**
	 * Closes watched memory outside the heap by its address, and returns whether any was
	 * open.
	 */
	public boolean free(long address) {
		return this.watches.values()
			.stream()
			.anyMatch((watch) -> watch.memory.address() == address && !watch.memory.kind().equals(Leak.DEVICE)
					&& watch.free());
	}

	/** Closes the memory with that {@link Leak#id}, and returns whether it was open. */
	public boolean freeWatched(long id) {
		Watch watch = this.watches.get(id);
		return watch != null && watch.free();
	}

	private static boolean isOwnFrame(StackTraceElement frame) {
		String name = frame.getClassName();
		try {
			// Code under the same name may come from elsewhere, as the library's tests
			// do.
			return name.startsWith("io.cudapool.") && Class.forName(name, false, LeakTracker.class.getClassLoader())
				.getProtectionDomain()
				.equals(LeakTracker.class.getProtectionDomain());
		}
		catch (ClassNotFoundException ex) {
			return false;
		}
	}

	public enum Mode {

		OFF, SAMPLED, ALL

	}

	/** One watched buffer. */
	public final class Watch {

		private final Long id = LeakTracker.this.ids.incrementAndGet();

		private final AtomicBoolean freeing = new AtomicBoolean();

		private final Tracked memory;

		private final WeakReference<Object> holder;

		private final WeakReference<@Nullable Object> owner;

		private final Throwable origin;

		private final long since = LeakTracker.this.clock.getAsLong();

		private boolean counted;

		private volatile @Nullable List<StackTraceElement> frames;

		private Watch(Tracked memory, Object holder, @Nullable Object owner, Throwable origin) {
			this.memory = memory;
			this.holder = new WeakReference<>(holder);
			this.owner = new WeakReference<>(owner);
			this.origin = origin;
		}

		public void end() {
			LeakTracker.this.watches.remove(this.id);
		}

		private boolean free() {
			if (this.freeing.getAndSet(true)) {
				return false;
			}
			try {
				boolean open = this.memory.isOpen();
				if (open) {
					this.memory.close();
				}
				return open;
			}
			finally {
				this.freeing.set(false);
			}
		}

		private boolean isCollected() {
			return this.holder.refersTo(null) && this.owner.refersTo(null);
		}

		private boolean isSuspect(long now) {
			long threshold = LeakTracker.this.thresholdNanos;
			// In this order: a buffer is closed before it can be collected.
			return (isCollected() || (threshold > 0 && now - this.since > threshold && !this.memory.isLongLived()))
					&& this.memory.isOpen();
		}

		private Leak report(long now) {
			List<StackTraceElement> stack = this.frames;
			if (stack == null) {
				stack = Arrays.stream(this.origin.getStackTrace())
					.dropWhile(LeakTracker::isOwnFrame)
					.limit(FRAMES_KEPT)
					.toList();
				this.frames = stack;
			}
			Tracked open = this.memory;
			return new Leak(this.id, open.kind(), open.address(), open.size(), isCollected(), open.isLongLived(),
					Duration.ofNanos(now - this.since), open.label(), stack);
		}

	}

}
