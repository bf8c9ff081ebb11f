package io.cudapool.order;

import java.lang.System.Logger;
import java.lang.System.Logger.Level;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;

import io.cudapool.driver.DeviceContext;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Runs short actions when GPU work has ended. One thread polls events for all of them,
 * and lives only while there are some. The monitor is never held across a driver call or
 * an action.
 *
 * @hidden
 */
@Internal
public final class Completions {

	private static final Logger LOG = System.getLogger(Completions.class.getName());

	private static final long PAUSE_NANOS = 200_000;

	private final String threadName;

	private final Set<Entry> entries = new LinkedHashSet<>();

	private boolean polling;

	private boolean closed;

	public Completions(DeviceContext context) {
		this.threadName = "cuda-pool-completions-" + context.device().id();
	}

	/**
	 * Runs an action once, when each piece of the work has passed or has lost its device,
	 * or when this is closed. It runs on the polling thread or on the closing one; after
	 * closing, on the caller's. It must not block.
	 */
	public void whenPassed(@Nullable Fence work, Runnable action) {
		synchronized (this) {
			if (!this.closed) {
				this.entries.add(new Entry(work, action));
				startPolling();
				return;
			}
		}
		run(action);
	}

	/** Runs the actions that are left, whether or not their work has ended. */
	public void close() {
		List<Entry> left;
		synchronized (this) {
			this.closed = true;
			left = List.copyOf(this.entries);
			this.entries.clear();
		}
		left.forEach((entry) -> run(entry.action));
	}

	private void startPolling() {
		if (!this.polling) {
			try {
				Thread thread = new Thread(null, this::poll, this.threadName, 0, false);
				thread.setDaemon(true);
				thread.start();
				this.polling = true;
			}
			catch (OutOfMemoryError ex) {
				LOG.log(Level.WARNING, "Could not start " + this.threadName + ". The next wait tries again.", ex);
			}
		}
	}

	private void poll() {
		while (keepPolling()) {
			try {
				pollOnce();
			}
			catch (RuntimeException | Error ex) {
				LOG.log(Level.WARNING, "A poll for the end of GPU work failed", ex);
			}
			// A set flag would make every pause end at once.
			Thread.interrupted();
			LockSupport.parkNanos(PAUSE_NANOS);
		}
	}

	private synchronized boolean keepPolling() {
		this.polling = !this.entries.isEmpty();
		return this.polling;
	}

	private void pollOnce() {
		Map<Timeline, Long> busyFrom = new HashMap<>();
		for (Entry entry : snapshot()) {
			if (hasEnded(entry.work, busyFrom) && claim(entry)) {
				run(entry.action);
			}
		}
	}

	private synchronized List<Entry> snapshot() {
		return List.copyOf(this.entries);
	}

	private synchronized boolean claim(Entry entry) {
		return this.entries.remove(entry);
	}

	/** Asks nothing about a stamp behind one that this round has found busy. */
	private static boolean hasEnded(@Nullable Fence work, Map<Timeline, Long> busyFrom) {
		boolean ended = true;
		for (Fence fence = work; fence != null; fence = fence.next()) {
			if (fence.stamp() >= busyFrom.getOrDefault(fence.timeline(), Long.MAX_VALUE) || !pursue(fence)) {
				busyFrom.merge(fence.timeline(), fence.stamp(), Math::min);
				ended = false;
			}
		}
		return ended;
	}

	/** An error proves nothing about the work, so the next round asks again. */
	private static boolean pursue(Fence fence) {
		try {
			return fence.timeline().pursue(fence.stamp());
		}
		catch (RuntimeException ex) {
			LOG.log(Level.DEBUG, "Could not tell whether GPU work has ended", ex);
			return false;
		}
	}

	private static void run(Runnable action) {
		try {
			action.run();
		}
		catch (RuntimeException | Error ex) {
			LOG.log(Level.WARNING, "An action that waited for GPU work failed", ex);
		}
	}

	/** Not a record, since two entries with the same work and action are still two. */
	private static final class Entry {

		private final @Nullable Fence work;

		private final Runnable action;

		Entry(@Nullable Fence work, Runnable action) {
			this.work = work;
			this.action = action;
		}

	}

}
