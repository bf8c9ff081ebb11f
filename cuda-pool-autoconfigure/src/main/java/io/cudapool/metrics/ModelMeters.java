package io.cudapool.metrics;

import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;

import io.cudapool.engine.memory.Models;
import io.cudapool.engine.memory.Models.Usage;
import io.micrometer.core.instrument.binder.BaseUnits;

/**
 * Keeps meters for the models that one device has at any time.
 */
final class ModelMeters {

	private final Models models;

	private final Meters device;

	private final Runnable unwatch;

	/** The steps that remove each model's meters. Guarded by the monitor. */
	private final Map<Usage, Queue<Runnable>> bound = new HashMap<>();

	private boolean closed;

	private ModelMeters(Models models, Meters device) {
		this.models = models;
		this.device = device;
		this.unwatch = models.watch(this::update);
	}

	static ModelMeters follow(Models models, Meters device) {
		ModelMeters meters = new ModelMeters(models, device);
		meters.update();
		return meters;
	}

	private synchronized void update() {
		List<Usage> present = this.closed ? List.of() : this.models.all();
		for (Usage model : List.copyOf(this.bound.keySet())) {
			if (!present.contains(model)) {
				this.bound.remove(model).forEach(Runnable::run);
			}
		}
		present.forEach((model) -> this.bound.computeIfAbsent(model, this::bind));
	}

	private Queue<Runnable> bind(Usage model) {
		Queue<Runnable> removals = new ArrayDeque<>();
		Meters meters = new Meters(this.device.registry, this.device.tags.and("model", model.name), removals);
		meters.gauge("model.used", "Memory in a model's weights and runs", BaseUnits.BYTES, model::usedBytes);
		meters.counter("model.runs", "Runs that gave a result", model.runs::sum);
		meters.counter("model.retries", "Runs that began again after losing a deadlock", model.retries::sum);
		meters.counter("model.failures", "Runs that failed for want of memory", model.failures::sum);
		return removals;
	}

	synchronized void close() {
		this.unwatch.run();
		this.closed = true;
		update();
	}

}
