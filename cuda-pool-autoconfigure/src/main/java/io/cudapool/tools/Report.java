package io.cudapool.tools;

import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.OptionalLong;

import io.cudapool.MemorySize;
import io.cudapool.tools.Advice.Candidate;
import io.cudapool.tools.Measurement.FirstPass;
import io.cudapool.trace.AllocationLog;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.json.JsonWriter;

/**
 * A replay's results, for people and for scripts.
 */
record Report(String driver, String device, AllocationLog log, Measurement measurement, @Nullable Advice advice) {

	private static final String COLUMNS = "%-11s%-22s%-22s%s\n";

	String text() {
		StringBuilder text = new StringBuilder();
		text.append(row("Driver", this.driver + " (" + this.device + ")"))
			.append(row("Allocator",
					this.measurement.allocator() + ", limit " + MemorySize.format(this.measurement.limitBytes())))
			.append(row("Events",
					format("%,d on %d %s", this.log.events(), this.log.streams(),
							(this.log.streams() == 1) ? "stream" : "streams")))
			.append(row("Peak live", MemorySize.format(this.log.peakLiveBytes())))
			.append(row("Peak reserved", reserved(this.measurement)));
		FirstPass first = this.measurement.firstPass();
		if (first != null) {
			text.append(row("First pass", format("%,.1f ms, %,d driver calls", first.millis(), first.driverCalls())))
				.append(row("Warm", warm(this.measurement)));
		}
		if (this.advice != null) {
			text.append('\n').append(format(COLUMNS, "Allocator", "Smallest limit", "Peak reserved", "Warm"));
			for (Candidate candidate : this.advice.candidates()) {
				text.append(format(COLUMNS, candidate.allocator(), share(candidate.fitBytes()),
						reserved(candidate.roomy()), warm(candidate.roomy())));
			}
		}
		if (this.driver.equals("simulated")) {
			text.append("\nTimes are the simulator's, not a GPU's, and the driver allocator is a model.\n");
		}
		if (this.advice != null) {
			text.append((this.advice.yaml() != null) ? "\nRecommended application.yml:\n\n" + this.advice.yaml()
					: "\nNo limit on this device is enough. Use a larger one, or smaller batches.\n");
		}
		return text.toString();
	}

	private static String row(String name, String value) {
		return format("%-15s%s\n", name, value);
	}

	private String reserved(Measurement run) {
		FirstPass first = run.firstPass();
		return share((first != null) ? OptionalLong.of(first.peakReservedBytes()) : OptionalLong.empty());
	}

	/** Bytes, and their ratio to the peak live bytes. */
	private String share(OptionalLong bytes) {
		if (bytes.isEmpty()) {
			return "does not fit";
		}
		return MemorySize.format(bytes.getAsLong()) + ((this.log.peakLiveBytes() > 0)
				? format(" (%.2fx)", bytes.getAsLong() / (double) this.log.peakLiveBytes()) : "");
	}

	private static String warm(Measurement run) {
		Double nanos = run.warmNanosPerEvent();
		return (nanos != null) ? format("%,.0f ns per event", nanos) : "does not fit";
	}

	String json() {
		Map<String, @Nullable Object> json = new LinkedHashMap<>();
		json.put("driver", this.driver);
		json.put("events", this.log.events());
		json.put("peakLiveBytes", this.log.peakLiveBytes());
		json.put("limitBytes", this.measurement.limitBytes());
		json.put("fits", this.measurement.firstPass() != null);
		json.putAll(members(this.measurement));
		if (this.advice != null) {
			json.put("allocators", this.advice.candidates().stream().map((each) -> members(each.roomy())).toList());
			json.put("recommendedYaml", this.advice.yaml());
		}
		return JsonWriter.standard().withNewLineAtEnd().writeToString(json);
	}

	private Map<String, @Nullable Object> members(Measurement run) {
		FirstPass first = run.firstPass();
		Map<String, @Nullable Object> json = new LinkedHashMap<>();
		json.put("allocator", run.allocator().toString());
		json.put("peakReservedBytes", (first != null) ? first.peakReservedBytes() : null);
		json.put("coldMillis", (first != null) ? first.millis() : null);
		json.put("warmNanosPerEvent", run.warmNanosPerEvent());
		json.put("driverCalls", (first != null) ? first.driverCalls() : null);
		if (this.advice != null) {
			OptionalLong fit = this.advice.fitBytes(run.allocator());
			json.put("fitBytes", fit.isPresent() ? fit.getAsLong() : null);
		}
		return json;
	}

	@SuppressWarnings("AnnotateFormatMethod")
	private static String format(String pattern, Object... values) {
		return String.format(Locale.ROOT, pattern, values);
	}

}
