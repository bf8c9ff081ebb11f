package io.cudapool.actuate;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

import io.cudapool.SpillGroupStats;
import org.jspecify.annotations.Nullable;

/**
 * Divides a device's used bytes among those who hold them. Each byte is in one row: a
 * model's memory is a label and perhaps a spill group of the model's name, and no label
 * counts a group's buffers.
 */
final class Holders {

	static final int MOST_NAMED = 100;

	private Holders() {
	}

	/**
	 * The largest first. The figures are read one after another while buffers come and
	 * go, so a holder is given no more than what is left of {@code used}.
	 */
	static List<Map<String, Object>> of(long used, Map<String, Long> labels, List<SpillGroupStats> groups,
			Set<String> models) {
		Map<Holder, Long> held = new HashMap<>();
		labels.forEach((name, bytes) -> held.merge(new Holder(models.contains(name) ? "model" : "label", name), bytes,
				Long::sum));
		for (SpillGroupStats group : groups) {
			held.merge(new Holder(models.contains(group.name()) ? "model" : "spill-group", group.name()),
					group.resident() ? group.sizeBytes() : 0, Long::sum);
		}
		List<Map.Entry<Holder, Long>> ranked = new ArrayList<>(held.entrySet());
		ranked.sort(Map.Entry.<Holder, Long>comparingByValue()
			.reversed()
			.thenComparing(Map.Entry.comparingByKey(Comparator.comparing(Holder::name))));
		List<Map<String, Object>> rows = new ArrayList<>();
		long left = used;
		long others = 0;
		for (Map.Entry<Holder, Long> one : ranked) {
			long bytes = Math.max(0, Math.min(left, one.getValue()));
			left -= bytes;
			if (rows.size() < MOST_NAMED) {
				add(rows, one.getKey().kind(), one.getKey().name(), bytes);
			}
			else {
				others += bytes;
			}
		}
		add(rows, "others", null, others);
		add(rows, "unlabelled", null, left);
		return rows;
	}

	private static void add(List<Map<String, Object>> rows, String kind, @Nullable String name, long bytes) {
		if (bytes > 0) {
			Map<String, Object> row = new LinkedHashMap<>();
			row.put("kind", kind);
			Descriptions.putIfKnown(row, "name", name);
			row.put("usedBytes", bytes);
			rows.add(row);
		}
	}

	private record Holder(String kind, String name) {
	}

}
