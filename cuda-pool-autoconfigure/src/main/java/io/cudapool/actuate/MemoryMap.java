package io.cudapool.actuate;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

import io.cudapool.BlockInfo;
import io.cudapool.BlockInfo.State;

/**
 * A device's blocks, reduced to what a screen can show. A <i>span</i> is a run of blocks
 * in address order. A block of at least a <i>grain</i>, a fixed share of all the bytes,
 * is a span alone; smaller ones are joined until they reach a grain or meet such a block.
 * So there are at most {@code 2 * GRAINS + 1} spans, and every byte is in one.
 */
final class MemoryMap {

	static final int GRAINS = 1024;

	private MemoryMap() {
	}

	static Map<String, Object> of(List<BlockInfo> blocks) {
		long grain = blocks.stream().mapToLong(BlockInfo::sizeBytes).sum() / GRAINS + 1;
		List<Map<String, Object>> spans = new ArrayList<>();
		int first = 0;
		long bytes = 0;
		for (int next = 1; next <= blocks.size(); next++) {
			bytes += blocks.get(next - 1).sizeBytes();
			if (bytes >= grain || next == blocks.size() || blocks.get(next).sizeBytes() >= grain) {
				spans.add(span(blocks.subList(first, next)));
				first = next;
				bytes = 0;
			}
		}
		Map<String, Object> answer = sums(blocks);
		answer.put("spans", spans);
		return answer;
	}

	private static Map<String, Object> span(List<BlockInfo> blocks) {
		BlockInfo first = blocks.get(0);
		Map<String, Object> answer = sums(blocks);
		answer.put("address", Descriptions.hex(first.address()));
		if (blocks.size() == 1) {
			Descriptions.putIfKnown(answer, "label", first.label());
			Descriptions.putIfKnown(answer, "tenant", first.tenant());
		}
		return answer;
	}

	private static Map<String, Object> sums(List<BlockInfo> blocks) {
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("count", blocks.size());
		for (State state : State.values()) {
			answer.put(state + "Bytes",
					blocks.stream().filter((block) -> block.state() == state).mapToLong(BlockInfo::sizeBytes).sum());
		}
		return answer;
	}

}
