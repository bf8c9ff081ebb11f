package io.cudapool;

import java.lang.System.Logger.Level;
import java.lang.ref.WeakReference;
import java.time.Duration;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;

import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * Watches some or all of one device's buffers, and reports those that are collected
 * unclosed or held too long. It never frees one, since its address may be in use.
 * <p>
 * Sampling spends a <i>credit</i> that is renewed each second. A quiet service thus has
 * every buffer watched, and a busy one pays a fixed price however fast it allocates.
 */
final class LeakTracker {

	private static final int SAMPLES_PER_SECOND = 64;

	/** Sampling pauses while this many watched buffers are open. */
	private static final int MOST_SAMPLES = 10_000;

	private static final int MOST_REMEMBERED_PLACES = 1000;

	private static final int FRAMES_KEPT = 32;

	/** The library's own classes that lie between a caller and the tracker. */
	private static final Set<String> OWN_PACKAGES = Set.of("io.cudapool", "io.cudapool.typed");

	private final Device device;

	private final LeakDetection mode;

	private final long thresholdNanos;

	private final Set<Watch> watches = ConcurrentHashMap.newKeySet();

	private final AtomicInteger credit = new AtomicInteger();

	private final AtomicLong reported = new AtomicLong();

	/** The stacks that were logged, each of which is logged once. */
	private final Set<List<StackTraceElement>> logged = new HashSet<>();

	LeakTracker(Device device, PoolSettings settings) {
		this.device = device;
		this.mode = settings.leakDetection();
		this.thresholdNanos = Background.nanos(settings.leakThreshold());
		renewCredit();
	}

	/** Whether the next buffer must be shown to {@link #consider}. */
	boolean wantsBuffers() {
		return this.mode == LeakDetection.ALL || this.credit.get() > 0;
	}

	void renewCredit() {
		// The count varies so that it cannot fall into step with a fixed pattern of
		// requests.
		this.credit.set((this.mode == LeakDetection.SAMPLED)
				? SAMPLES_PER_SECOND + ThreadLocalRandom.current().nextInt(-8, 9) : 0);
	}

	/**
	 * Watches a new buffer if it is its turn.
	 * @param origin where it was asked for, or null for here
	 */
	void consider(DeviceBuffer buffer, @Nullable Throwable origin) {
		if (this.mode == LeakDetection.ALL || (this.mode == LeakDetection.SAMPLED
				&& (spendCredit() || (buffer.flags & DeviceBuffer.MISS) != 0) && this.watches.size() < MOST_SAMPLES)) {
			Block block = buffer.block;
			if (buffer.home.cache.pin(block, buffer.generation)) {
				Lease lease = Lease.attachTo(block);
				Watch watch = new Watch(buffer, lease, (origin != null) ? origin : new Throwable(),
						this.device.shared.clock.getAsLong());
				lease.watch = watch;
				this.watches.add(watch);
				buffer.unpin();
			}
		}
	}

	private boolean spendCredit() {
		if (this.credit.get() <= 0) {
			return false;
		}
		if (this.credit.decrementAndGet() <= 0) {
			this.device.reconsiderRequests();
		}
		return true;
	}

	void forget(Lease lease) {
		Watch watch = lease.watch;
		if (watch != null) {
			this.watches.remove(watch);
		}
	}

	/** Counts and logs the buffers that have become suspect. */
	synchronized void check() {
		long now = this.device.shared.clock.getAsLong();
		for (Watch watch : this.watches) {
			if (!watch.counted && isSuspect(watch, now)) {
				watch.counted = true;
				this.reported.incrementAndGet();
				LeakReport report = watch.report(now);
				if (this.logged.size() >= MOST_REMEMBERED_PLACES) {
					this.logged.clear();
				}
				if (this.logged.add(report.allocatedAt())) {
					Device.LOG.log(Level.WARNING,
							"Suspected leak on device " + this.device.id()
									+ ". Close the buffer, or call markLongLived() if it is meant to stay: "
									+ describe(report));
				}
			}
		}
	}

	private boolean isSuspect(Watch watch, long now) {
		// In this order: a buffer is closed before it can be collected.
		return (watch.isCollected()
				|| (this.thresholdNanos > 0 && now - watch.since > this.thresholdNanos && !watch.lease.longLived))
				&& watch.isOpen();
	}

	long reported() {
		return this.reported.get();
	}

	/** The suspects, or else all the watched buffers that are open; largest first. */
	List<LeakReport> reports(boolean suspectsOnly) {
		long now = this.device.shared.clock.getAsLong();
		return this.watches.stream()
			.filter((watch) -> suspectsOnly ? isSuspect(watch, now) : watch.isOpen())
			.map((watch) -> watch.report(now))
			.sorted(Comparator.comparingLong(LeakReport::sizeBytes).reversed().thenComparingLong(LeakReport::address))
			.toList();
	}

	static String describe(LeakReport report) {
		String label = report.label();
		return MemorySize.format(report.sizeBytes()) + ((label != null) ? " labelled " + Holders.quote(label) : "")
				+ (report.collected() ? ", collected unclosed" : ", held for " + report.age().toSeconds() + " s")
				+ ", allocated"
				+ report.allocatedAt()
					.stream()
					.map((frame) -> System.lineSeparator() + "\tat " + frame)
					.collect(Collectors.joining());
	}

	private static boolean isOwnFrame(StackTraceElement frame) {
		String name = frame.getClassName();
		if (!OWN_PACKAGES.contains(name.substring(0, Math.max(0, name.lastIndexOf('.'))))) {
			return false;
		}
		try {
			// Code in the same package may come from elsewhere, as the library's tests
			// do.
			return Class.forName(name, false, LeakTracker.class.getClassLoader())
				.getProtectionDomain()
				.equals(LeakTracker.class.getProtectionDomain());
		}
		catch (ClassNotFoundException ex) {
			return false;
		}
	}

	/** One watched buffer. */
	static final class Watch {

		private final WeakReference<DeviceBuffer> buffer;

		private final Block block;

		private final long generation;

		private final long address;

		private final long size;

		private final Lease lease;

		private final Throwable origin;

		private final long since;

		private boolean counted;

		private volatile @Nullable List<StackTraceElement> frames;

		private Watch(DeviceBuffer buffer, Lease lease, Throwable origin, long since) {
			this.buffer = new WeakReference<>(buffer);
			this.block = buffer.block;
			this.generation = buffer.generation;
			this.address = buffer.address;
			this.size = buffer.sizeBytes();
			this.lease = lease;
			this.origin = origin;
			this.since = since;
		}

		private boolean isCollected() {
			return this.buffer.refersTo(null);
		}

		private boolean isOpen() {
			return this.block.generation() == this.generation;
		}

		private LeakReport report(long now) {
			List<StackTraceElement> stack = this.frames;
			if (stack == null) {
				stack = Arrays.stream(this.origin.getStackTrace())
					.dropWhile(LeakTracker::isOwnFrame)
					.limit(FRAMES_KEPT)
					.toList();
				this.frames = stack;
			}
			return new Snapshots.Leak(this.address, this.size, isCollected(), Duration.ofNanos(now - this.since),
					this.lease.label, stack);
		}

	}

}
