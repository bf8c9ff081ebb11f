package io.cudapool.trace;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.Allocator;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
import io.cudapool.support.Rig;
import net.razorvine.pickle.Unpickler;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIOException;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

class AllocationRecorderTests {

	private static final String TORCH_CHECK = """
			import pickle, sys
			from torch.cuda import _memory_viz as viz
			data = pickle.load(open(sys.argv[1], 'rb'))
			print(viz.segsum(data))
			print(viz.trace(data))
			print('plots', all('snapshot.pickle' in plot(data) for plot in (viz.trace_plot, viz.segment_plot)))
			""";

	@OnBothDrivers
	void logsWhatWasLiveBeforeTheOldestEventAndThenTheEvents(CudaDriver driver, Allocator allocator) throws Exception {
		try (Rig rig = Rig.of(driver, allocator, GIB); CudaStream stream = rig.pool.createStream()) {
			AllocationRecorder recorder = new AllocationRecorder(rig.pool);
			rig.pool.allocate(7).close();
			try (DeviceBuffer early = rig.pool.allocate(100)) {
				recorder.record(3);
				DeviceBuffer evicted = rig.pool.allocate(stream, 200);
				String row = ",free,0x%x,200,0x%x\n".formatted(evicted.address(), stream.handle());
				rig.pool.allocate(300).close();
				evicted.close();
				assertThat(rowsOf(recorder).subList(0, 2)).containsExactlyInAnyOrder("allocate 100", "allocate 200");
				assertThat(rowsOf(recorder)).hasSize(5).endsWith("allocate 300", "free 300", "free 200");
				assertThat(logOf(recorder)).startsWith("Thread,Time,Action,Pointer,Size,Stream\n")
					.containsPattern(
							"\n0,\\d\\d:\\d\\d:\\d\\d\\.\\d{6},allocate,0x%x,100,0x0\n".formatted(early.address()))
					.endsWith(row);
			}
		}
	}

	@Test
	void resizingKeepsTheLatestEventsAndStoppingFreezesThem() throws Exception {
		try (Rig rig = Rig.simulated(GIB)) {
			AllocationRecorder recorder = new AllocationRecorder(rig.pool);
			recorder.record(5);
			for (int size = 1; size <= 4; size++) {
				rig.pool.allocate(size).close();
			}
			recorder.record(4);
			recorder.record(6);
			DeviceBuffer held = rig.pool.allocate(5);
			assertThat(recorder.capacity()).isEqualTo(6);
			recorder.record(0);
			held.close();
			rig.pool.allocate(6).close();
			recorder.record(0);
			assertThat(recorder.capacity()).isZero();
			assertThat(rowsOf(recorder)).containsExactly("allocate 3", "free 3", "allocate 4", "free 4", "allocate 5");
			recorder.record(1);
			assertThat(rowsOf(recorder)).isEmpty();
		}
	}

	@Test
	void refusesACapacityOutOfRange() {
		try (Rig rig = Rig.simulated(GIB)) {
			for (int events : new int[] { -1, AllocationRecorder.MAX_EVENTS + 1 }) {
				assertThatIllegalArgumentException().isThrownBy(() -> new AllocationRecorder(rig.pool).record(events))
					.withMessageContaining("1 to 1000000");
			}
		}
	}

	@Test
	void aLogTakenUnderLoadReadsWithoutWarnings() throws Exception {
		try (Rig rig = Rig.simulated(GIB)) {
			AllocationRecorder recorder = new AllocationRecorder(rig.pool);
			CompletableFuture<Boolean> load = Rig.inThread(() -> {
				Rig.inThreads(3, (seed) -> churn(rig.pool, seed, 3000).forEach(DeviceBuffer::close));
				return true;
			});
			for (int round = 0; round < 20 || !load.isDone(); round++) {
				recorder.record((round % 7 == 6) ? 0 : 10 + round % 50);
				assertThat(
						AllocationLog.read(new ByteArrayInputStream(logOf(recorder).getBytes(StandardCharsets.UTF_8)))
							.warnings())
					.isEmpty();
			}
			Rig.get(load);
		}
	}

	@Test
	void aSlowOrBrokenReaderDoesNotHoldThePoolUp() {
		try (Rig rig = Rig.simulated(GIB)) {
			AllocationRecorder recorder = new AllocationRecorder(rig.pool);
			recorder.record(1000);
			churn(rig.pool, 1, 500).forEach(DeviceBuffer::close);
			assertThatIOException().isThrownBy(() -> recorder.writeSnapshot(new OutputStream() {

				@Override
				public void write(int value) throws IOException {
					Rig.get(Rig.inThread(() -> rig.pool.allocate(MIB))).close();
					throw new IOException("gone");
				}

			})).withMessage("gone");
		}
	}

	@Test
	void aSnapshotWithRecordingOffShowsTheBlocks() throws Exception {
		try (Rig rig = Rig.simulated(GIB); DeviceBuffer buffer = rig.pool.allocate(1000).label("wéights")) {
			List<Map<String, Object>> segments = listOf(snapshotOf(new AllocationRecorder(rig.pool)), "segments");
			assertThat(segments.stream().mapToLong((segment) -> number(segment, "total_size")).sum())
				.isEqualTo(rig.pool.stats().reservedBytes());
			assertThat(segments.stream().flatMap((segment) -> listOf(segment, "blocks").stream()))
				.filteredOn((block) -> block.get("state").equals("active_allocated"))
				.containsExactly(Map.of("address", buffer.address(), "size", 1024, "requested_size", 1000, "state",
						"active_allocated", "frames",
						List.of(Map.of("filename", "label", "line", 0, "name", "wéights"))));
		}
	}

	@ParameterizedTest
	@EnumSource
	@SuppressWarnings("unchecked")
	void theTraceCanBeUndoneWithEveryBlockInsideASegment(Allocator allocator) throws Exception {
		try (Rig rig = Rig.of(SimulatedDriver.create(), allocator, GIB)) {
			AllocationRecorder recorder = new AllocationRecorder(rig.pool);
			recorder.record(100);
			List<DeviceBuffer> open = churn(rig.pool, 1, 200);
			recorder.record(0);
			open.forEach(DeviceBuffer::close);
			rig.pool.emptyCache();
			try (DeviceBuffer late = rig.pool.allocate(123)) {
				Map<String, Object> snapshot = snapshotOf(recorder);
				Map<Long, Long> live = new HashMap<>(Map.of(late.address(), 123L));
				Map<Long, Long> segments = new HashMap<>();
				listOf(snapshot, "segments")
					.forEach((segment) -> segments.put(number(segment, "address"), number(segment, "total_size")));
				List<Map<String, Object>> trace = ((List<List<Map<String, Object>>>) snapshot.get("device_traces"))
					.get(0);
				assertThat(trace).hasSizeGreaterThan(100);
				for (int i = trace.size() - 1; i >= 0; i--) {
					long address = number(trace.get(i), "addr");
					long size = number(trace.get(i), "size");
					switch ((String) trace.get(i).get("action")) {
						case "alloc" -> assertThat(live.remove(address)).isEqualTo(size);
						case "free_completed" -> assertThat(live.put(address, size)).isNull();
						case "segment_free" -> assertThat(segments.put(address, size)).isNull();
						case "free_requested" -> assertThat(segments.entrySet())
							.filteredOn((each) -> each.getKey() <= address && address < each.getKey() + each.getValue())
							.hasSize(1);
						default -> assertThat(trace.get(i)).containsEntry("action", "snapshot");
					}
				}
			}
		}
	}

	@OnGpu
	void pyTorchReadsTheSnapshot(CudaDriver driver, @TempDir Path folder) throws Exception {
		assumeTrue(python(folder, "import torch.cuda._memory_viz") == 0, "PyTorch is not installed");
		try (Rig rig = Rig.of(driver, GIB);
				OutputStream out = Files.newOutputStream(folder.resolve("snapshot.pickle"))) {
			AllocationRecorder recorder = new AllocationRecorder(rig.pool);
			recorder.record(200);
			churn(rig.pool, 1, 200).forEach(DeviceBuffer::close);
			try (DeviceBuffer buffer = rig.pool.allocate(48 * MIB)) {
				buffer.label("weights");
				recorder.writeSnapshot(out);
			}
		}
		int status = python(folder, TORCH_CHECK);
		assertThat(Files.readString(folder.resolve("output"))).contains("total_allocated: 48.0MiB", ":48.0MiB]",
				"free completed", "plots True");
		assertThat(status).isZero();
	}

	private static int python(Path folder, String code) throws InterruptedException {
		try {
			Process process = new ProcessBuilder("python3", "-c", code, "snapshot.pickle").directory(folder.toFile())
				.redirectErrorStream(true)
				.redirectOutput(folder.resolve("output").toFile())
				.start();
			return process.waitFor(2, TimeUnit.MINUTES) ? process.exitValue() : process.destroyForcibly().waitFor();
		}
		catch (IOException ex) {
			return -1;
		}
	}

	/** Allocates and closes at random, and answers what is left open. */
	private static List<DeviceBuffer> churn(DevicePool pool, int seed, int count) {
		Random random = new Random(seed);
		List<DeviceBuffer> open = new ArrayList<>();
		for (int i = 0; i < count; i++) {
			open.add(pool.allocate(1 + random.nextInt(1 << random.nextInt(25))));
			if (open.size() > 8) {
				open.remove(random.nextInt(open.size())).close();
			}
		}
		return open;
	}

	private static String logOf(AllocationRecorder recorder) throws IOException {
		StringWriter out = new StringWriter();
		recorder.writeLog(out);
		return out.toString();
	}

	private static List<String> rowsOf(AllocationRecorder recorder) throws IOException {
		return logOf(recorder).lines()
			.skip(1)
			.map((line) -> line.split(","))
			.map((row) -> row[2] + " " + row[4])
			.toList();
	}

	@SuppressWarnings("unchecked")
	private static Map<String, Object> snapshotOf(AllocationRecorder recorder) throws IOException {
		ByteArrayOutputStream out = new ByteArrayOutputStream();
		recorder.writeSnapshot(out);
		return (Map<String, Object>) new Unpickler().loads(out.toByteArray());
	}

	@SuppressWarnings("unchecked")
	private static List<Map<String, Object>> listOf(Map<String, Object> map, String key) {
		return (List<Map<String, Object>>) map.get(key);
	}

	private static long number(Map<String, Object> map, String key) {
		return ((Number) map.get(key)).longValue();
	}

}
