package io.cudapool.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.PoolSettings;
import io.cudapool.driver.Grid;
import io.cudapool.support.Rig;
import io.cudapool.trace.AllocationLog;

/**
 * Replays the logs that have several streams, with a 20 µs kernel behind every
 * allocation.
 */
record BusySuite(Peers peers, Rounds rounds) {

	Table run(List<Path> files, Path scratch) throws IOException {
		this.peers.start(Peers.TORCH);
		Table table = new Table("Log", "cuda-pool", Peers.TORCH.title());
		for (Path file : files) {
			AllocationLog log = AllocationLog.read(file);
			if (log.streams() > 1) {
				Path plain = LogFiles.unzip(file, scratch);
				Step[] steps = read(plain);
				replay(steps, log.peakLiveBytes());
				double[][] sides = this.rounds.medians(() -> replay(steps, log.peakLiveBytes()),
						() -> this.peers.ask(Peers.TORCH, "busy", plain).figures("warm_ms", "reserved/live"));
				table.row(LogFiles.nameOf(file), cell(sides[0]), cell(sides[1]));
			}
		}
		return table;
	}

	private static String cell(double[] figures) {
		return Table.format("%.2f, %.0f ms", figures[1], figures[0]);
	}

	/** Returns a second pass's milliseconds, and peak reserved / peak live over both. */
	private static double[] replay(Step[] steps, long peakLiveBytes) {
		try (CudaPools pools = Gpu.open(PoolSettings.defaults())) {
			DevicePool pool = pools.require(0);
			CudaStream[] streams = new CudaStream[Arrays.stream(steps).mapToInt(Step::stream).max().orElseThrow() + 1];
			Arrays.setAll(streams, (i) -> pool.createStream());
			pass(steps, streams);
			double millis = pass(steps, streams) / 1e6;
			return new double[] { millis, (double) pool.stats().peakReservedBytes() / peakLiveBytes };
		}
	}

	private static long pass(Step[] steps, CudaStream[] streams) {
		DeviceBuffer[] live = new DeviceBuffer[steps.length];
		long start = System.nanoTime();
		for (Step step : steps) {
			step.perform(live, streams[step.stream()]);
		}
		for (CudaStream stream : streams) {
			stream.synchronize();
		}
		return System.nanoTime() - start;
	}

	/** Reads what logs.cpp reads, and likewise frees at the end what the log leaves. */
	private static Step[] read(Path file) throws IOException {
		List<Step> steps = new ArrayList<>();
		Map<Long, Step> live = new LinkedHashMap<>();
		Map<Long, Integer> streams = new HashMap<>();
		for (String line : Files.readAllLines(file)) {
			String[] fields = line.split(",", -1);
			boolean allocates = fields.length >= 6 && fields[2].equals("allocate") && hex(fields[3]) != 0;
			if (allocates || (fields.length >= 6 && fields[2].equals("free") && live.containsKey(hex(fields[3])))) {
				int stream = streams.computeIfAbsent(hex(fields[5]), (handle) -> streams.size());
				if (allocates) {
					Step step = new Step(steps.size(), Long.parseLong(fields[4]), stream);
					live.put(hex(fields[3]), step);
					steps.add(step);
				}
				else {
					steps.add(new Step(live.remove(hex(fields[3])).slot(), Step.FREE, stream));
				}
			}
		}
		live.values().forEach((step) -> steps.add(new Step(step.slot(), Step.FREE, step.stream())));
		return steps.toArray(Step[]::new);
	}

	private static long hex(String field) {
		return field.equals("(nil)") ? 0 : Long.parseUnsignedLong(field.replace("0x", ""), 16);
	}

	private record Step(int slot, long bytes, int stream) {

		static final long FREE = -1;

		void perform(DeviceBuffer[] live, CudaStream on) {
			if (this.bytes != FREE) {
				live[this.slot] = on.pool().allocate(on, this.bytes);
				on.launch(Rig.SPIN, Grid.of(1, 1), 20_000L);
				return;
			}
			DeviceBuffer buffer = live[this.slot];
			if (!buffer.stream().equals(on)) {
				buffer.useOn(on);
			}
			buffer.close();
			live[this.slot] = null;
		}

	}

}
