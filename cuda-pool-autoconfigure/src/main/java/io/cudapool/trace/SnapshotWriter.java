package io.cudapool.trace;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.stream.Stream;

import io.cudapool.BlockInfo;
import io.cudapool.heap.Block;
import io.cudapool.trace.Event.Memory;
import org.jspecify.annotations.Nullable;

/**
 * Writes a recording as the snapshot that PyTorch's memory viewer opens.
 * <p>
 * A <i>segment</i> is a run of adjacent blocks. The viewer starts from the segments and
 * undoes the trace, and it fails on a block that lies in no segment. Pages come and go
 * unrecorded, so the ranges that events used and that are no longer reserved are written
 * as segments that were freed at the end.
 */
final class SnapshotWriter {

	private SnapshotWriter() {
	}

	static void write(int device, Recording recording, OutputStream out) throws IOException {
		List<Object> traces = new ArrayList<>(Collections.nCopies(device, List.of()));
		traces.add(trace(recording));
		Stream<?> segments = segmentsOf(recording.blocks()).stream().map((blocks) -> segment(device, blocks));
		new ViewerPickler().dump(Map.of("segments", segments, "device_traces", traces), new BufferedOutputStream(out));
	}

	private static List<List<BlockInfo>> segmentsOf(List<BlockInfo> blocks) {
		List<List<BlockInfo>> segments = new ArrayList<>();
		int first = 0;
		for (int i = 1; i <= blocks.size(); i++) {
			if (i == blocks.size() || blocks.get(i).address() != end(blocks.get(i - 1))) {
				segments.add(blocks.subList(first, i));
				first = i;
			}
		}
		return segments;
	}

	private static long end(BlockInfo block) {
		return block.address() + block.sizeBytes();
	}

	private static Map<String, Object> segment(int device, List<BlockInfo> blocks) {
		long used = blocks.stream().filter(SnapshotWriter::isUsed).mapToLong(BlockInfo::sizeBytes).sum();
		Map<String, Object> segment = new LinkedHashMap<>();
		segment.put("device", device);
		segment.put("address", blocks.get(0).address());
		segment.put("total_size", blocks.stream().mapToLong(BlockInfo::sizeBytes).sum());
		segment.put("allocated_size", used);
		segment.put("active_size", used);
		segment.put("requested_size", blocks.stream().mapToLong(BlockInfo::requestedBytes).sum());
		segment.put("stream", 0);
		segment.put("segment_type", "large");
		segment.put("segment_pool_id", new Integer[] { 0, 0 });
		segment.put("is_expandable", false);
		segment.put("frames", List.of());
		segment.put("blocks", blocks.stream().map(SnapshotWriter::block));
		return segment;
	}

	private static boolean isUsed(BlockInfo block) {
		return block.state() == BlockInfo.State.USED;
	}

	/** The viewer shows a block's frames, so they carry its label and its tenant. */
	private static Map<String, Object> block(BlockInfo block) {
		return Map.of("address", block.address(), "size", block.sizeBytes(), "requested_size", block.requestedBytes(),
				"state", isUsed(block) ? "active_allocated" : "inactive", "frames",
				Stream.concat(frame("label", block.label()), frame("tenant", block.tenant())));
	}

	private static Stream<Map<String, Object>> frame(String kind, @Nullable String name) {
		return (name != null) ? Stream.of(Map.of("filename", kind, "line", 0, "name", name)) : Stream.empty();
	}

	private static Stream<Map<String, Object>> trace(Recording recording) {
		List<Event> epilogue = recording.epilogue();
		List<Map<String, Object>> ending = new ArrayList<>();
		NavigableMap<Long, Long> gone = new TreeMap<>();
		recording.events().forEach((event) -> include(gone, event.claim()));
		epilogue.forEach((event) -> include(gone, event.claim()));
		recording.blocks().forEach((block) -> exclude(gone, block.address(), end(block)));
		gone.forEach(
				(from, to) -> ending.add(entry("segment_free", new Memory(from, to - from, 0), recording.micros())));
		ending.add(entry("snapshot", new Memory(0, 0, 0), recording.micros()));
		return Stream.concat(
				Stream.concat(recording.events().stream(), epilogue.stream()).flatMap(SnapshotWriter::entries),
				ending.stream());
	}

	private static Stream<Map<String, Object>> entries(Event event) {
		return (event.allocation() ? Stream.of("alloc") : Stream.of("free_requested", "free_completed"))
			.map((action) -> entry(action, event.claim(), event.micros()));
	}

	private static Map<String, Object> entry(String action, Memory claim, long micros) {
		return Map.of("action", action, "addr", claim.address(), "size", claim.bytes(), "stream", claim.stream(),
				"time_us", micros, "frames", List.of());
	}

	/** Adds to a set of disjoint ranges, which maps each start to its end. */
	private static void include(NavigableMap<Long, Long> ranges, Memory claim) {
		long from = claim.address();
		long to = from + Block.alignUp(claim.bytes(), Block.ALIGNMENT);
		Map.Entry<Long, Long> touching = ranges.floorEntry(to);
		while (touching != null && touching.getValue() >= from) {
			from = Math.min(from, touching.getKey());
			to = Math.max(to, touching.getValue());
			ranges.remove(touching.getKey());
			touching = ranges.floorEntry(to);
		}
		ranges.put(from, to);
	}

	private static void exclude(NavigableMap<Long, Long> ranges, long from, long to) {
		Map.Entry<Long, Long> overlapping = ranges.lowerEntry(to);
		while (overlapping != null && overlapping.getValue() > from) {
			ranges.remove(overlapping.getKey());
			if (overlapping.getValue() > to) {
				ranges.put(to, overlapping.getValue());
			}
			if (overlapping.getKey() < from) {
				ranges.put(overlapping.getKey(), from);
			}
			overlapping = ranges.lowerEntry(to);
		}
	}

}
