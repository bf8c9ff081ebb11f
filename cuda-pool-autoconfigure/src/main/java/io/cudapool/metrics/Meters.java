package io.cudapool.metrics;

import java.util.List;
import java.util.Queue;
import java.util.concurrent.TimeUnit;
import java.util.function.DoubleSupplier;
import java.util.function.Function;
import java.util.function.Supplier;

import io.cudapool.engine.base.Counts;
import io.cudapool.engine.base.Failures;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.FunctionTimer;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.TimeGauge;
import io.micrometer.core.instrument.binder.BaseUnits;
import org.jspecify.annotations.Nullable;

/**
 * Registers meters with one set of tags. Micrometer holds a meter's object weakly but its
 * function strongly, so the functions here capture what they read.
 */
final class Meters {

	private static final String PREFIX = "cuda.pool.";

	private final SharedMeters shared;

	private final Tags tags;

	/** Gains a step for each meter, which removes it. */
	private final Queue<Runnable> removals;

	Meters(SharedMeters shared, Tags tags, Queue<Runnable> removals) {
		this.shared = shared;
		this.tags = tags;
		this.removals = removals;
	}

	/** Some monitoring systems refuse an empty value. */
	static String tenantTag(String name) {
		return name.isEmpty() ? "none" : name;
	}

	Meters with(String tag, String value) {
		return new Meters(this.shared, this.tags.and(tag, value), this.removals);
	}

	/** For meters that are removed apart from these. */
	Meters removedBy(Queue<Runnable> steps) {
		return new Meters(this.shared, this.tags, steps);
	}

	void onRemoval(Runnable step) {
		this.removals.add(step);
	}

	void memory(DoubleSupplier used, DoubleSupplier reserved, DoubleSupplier limit) {
		gauge("memory.used", "Memory in open buffers", BaseUnits.BYTES, used);
		gauge("memory.reserved", "Memory held from the driver", BaseUnits.BYTES, reserved);
		gauge("memory.limit", "Cap on the memory held from the driver", BaseUnits.BYTES, limit);
	}

	void fragmentation(DoubleSupplier share) {
		gauge("fragmentation", "Share of the reserved memory that is free but cannot be given back", null, share);
	}

	void allocations(Supplier<Counts> source) {
		SharedSnapshot<Counts> counts = new SharedSnapshot<>(source, System::nanoTime);
		String description = "Requests for memory";
		with("result", "hit").counter("allocations", description, counts.figure(Counts::hits));
		with("result", "miss").counter("allocations", description, counts.figure(Counts::misses));
		with("result", "failed").counter("allocations", description, counts.figure(Counts::failures));
	}

	void failures(Failures failures) {
		failures.causes()
			.forEach((cause) -> with("cause", cause.name).counter("failures", "Requests that failed", cause::count));
	}

	void gauge(String name, String description, @Nullable String unit, DoubleSupplier value) {
		join(name, List.of(value),
				(feed) -> Gauge.builder(PREFIX + name, feed::newest)
					.description(description)
					.baseUnit(unit)
					.tags(this.tags)
					.register(this.shared.registry));
	}

	void timeGauge(String name, String description, DoubleSupplier nanos) {
		join(name, List.of(nanos),
				(feed) -> TimeGauge.builder(PREFIX + name, feed::newest, TimeUnit.NANOSECONDS)
					.description(description)
					.tags(this.tags)
					.register(this.shared.registry));
	}

	void counter(String name, String description, DoubleSupplier value) {
		counter(name, description, null, value);
	}

	void counter(String name, String description, @Nullable String unit, DoubleSupplier value) {
		join(name, List.of(value),
				(feed) -> FunctionCounter.builder(PREFIX + name, feed, (same) -> feed.total(0))
					.description(description)
					.baseUnit(unit)
					.tags(this.tags)
					.register(this.shared.registry));
	}

	void timer(String name, String description, DoubleSupplier count, DoubleSupplier nanos) {
		join(name, List.of(count, nanos), (feed) -> FunctionTimer
			.builder(PREFIX + name, feed, (same) -> (long) feed.total(0), (same) -> feed.total(1), TimeUnit.NANOSECONDS)
			.description(description)
			.tags(this.tags)
			.register(this.shared.registry));
	}

	private void join(String name, List<DoubleSupplier> source, Function<SharedMeters.Feed, Meter> register) {
		onRemoval(this.shared.join(name, this.tags, register, source));
	}

}
