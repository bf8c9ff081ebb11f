package io.cudapool.metrics;

import java.util.Queue;
import java.util.concurrent.atomic.DoubleAccumulator;
import java.util.function.DoubleSupplier;
import java.util.function.Supplier;

import io.cudapool.engine.base.Counts;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.BaseUnits;
import org.jspecify.annotations.Nullable;

/**
 * Registers meters with one set of tags. Micrometer holds a meter's object weakly but its
 * function strongly, so the functions here capture what they read.
 */
final class Meters {

	final MeterRegistry registry;

	final Tags tags;

	/** Gains a step for each meter, which removes it. */
	private final Queue<Runnable> removals;

	Meters(MeterRegistry registry, Tags tags, Queue<Runnable> removals) {
		this.registry = registry;
		this.tags = tags;
		this.removals = removals;
	}

	Meters with(String tag, String value) {
		return new Meters(this.registry, this.tags.and(tag, value), this.removals);
	}

	void memory(DoubleSupplier used, DoubleSupplier reserved, DoubleSupplier limit, DoubleSupplier fragmentation) {
		gauge("memory.used", "Memory in open buffers", BaseUnits.BYTES, used);
		gauge("memory.reserved", "Memory held from the driver", BaseUnits.BYTES, reserved);
		gauge("memory.limit", "Cap on the memory held from the driver", BaseUnits.BYTES, limit);
		gauge("fragmentation", "Share of the reserved memory that is free but cannot be given back", null,
				fragmentation);
	}

	void allocations(Supplier<Counts> source) {
		SharedSnapshot<Counts> counts = new SharedSnapshot<>(source, System::nanoTime);
		String description = "Requests for memory";
		with("result", "hit").counter("allocations", description, counts.figure(Counts::hits));
		with("result", "miss").counter("allocations", description, counts.figure(Counts::misses));
		with("result", "failed").counter("allocations", description, counts.figure(Counts::failures));
	}

	void gauge(String name, String description, @Nullable String unit, DoubleSupplier value) {
		keep(Gauge.builder("cuda.pool." + name, value::getAsDouble)
			.description(description)
			.baseUnit(unit)
			.tags(this.tags)
			.register(this.registry));
	}

	void counter(String name, String description, DoubleSupplier value) {
		// A count that is read while the heap is busy may lag behind an earlier
		// reading.
		DoubleAccumulator highest = new DoubleAccumulator(Math::max, 0);
		keep(FunctionCounter.builder("cuda.pool." + name, highest, (same) -> {
			highest.accumulate(value.getAsDouble());
			return highest.get();
		}).description(description).tags(this.tags).register(this.registry));
	}

	void keep(Meter meter) {
		this.removals.add(() -> this.registry.remove(meter));
	}

}
