package io.cudapool.bench.onnx;

import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;

import ai.onnxruntime.OrtException;

/**
 * What a service does without spilling: keeps a few sessions, and closes the idle one
 * that was used longest ago to load another. Loads run side by side.
 */
final class SessionCache implements AutoCloseable {

	private final int capacity;

	private final Loader loader;

	private final Map<Integer, Slot> slots = new LinkedHashMap<>(16, 0.75f, true);

	SessionCache(int capacity, Loader loader) {
		this.capacity = capacity;
		this.loader = loader;
	}

	void use(int model, Use use) throws OrtException, InterruptedException {
		Slot slot = take(model);
		try {
			use.accept(slot.open(model, this.loader));
		}
		finally {
			giveBack(slot);
		}
	}

	private synchronized Slot take(int model) throws InterruptedException {
		while (!this.slots.containsKey(model)) {
			Optional<Map.Entry<Integer, Slot>> idle = this.slots.entrySet()
				.stream()
				.filter((entry) -> entry.getValue().users == 0)
				.findFirst();
			if (this.slots.size() < this.capacity) {
				this.slots.put(model, new Slot());
			}
			else if (idle.isPresent()) {
				this.slots.put(model, this.slots.remove(idle.get().getKey()));
			}
			else {
				wait();
			}
		}
		Slot slot = this.slots.get(model);
		slot.users++;
		return slot;
	}

	private synchronized void giveBack(Slot slot) {
		slot.users--;
		notifyAll();
	}

	@Override
	public synchronized void close() throws OrtException {
		for (Slot slot : this.slots.values()) {
			slot.empty();
		}
	}

	interface Loader {

		Session load(int model) throws OrtException;

	}

	interface Use {

		void accept(Session session) throws OrtException;

	}

	private static final class Slot {

		/** Guarded by the cache's monitor. */
		private int users;

		private int model;

		private Session session;

		synchronized Session open(int wanted, Loader loader) throws OrtException {
			if (this.session == null || this.model != wanted) {
				empty();
				this.session = loader.load(wanted);
				this.model = wanted;
			}
			return this.session;
		}

		synchronized void empty() throws OrtException {
			if (this.session != null) {
				this.session.close();
				this.session = null;
			}
		}

	}

}
