package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.LongAdder;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import io.cudapool.DeviceBuffer;
import io.cudapool.MemorySize;
import io.cudapool.driver.CudaDriver;
import io.cudapool.engine.memory.Models;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.guest.onnx.ReplayRig.WIDTH;
import static io.cudapool.guest.onnx.ReplayRig.contentsOf;
import static io.cudapool.guest.onnx.ReplayRig.layers;
import static io.cudapool.guest.onnx.ReplayRig.tensor;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/** Replays of spillable models, amid all that takes memory away from them. */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class ReplayStressTests {

	private static final long LIMIT = 48 * MIB;

	private static final int[] ROWS = { 7, 64, 300 };

	private static final int VALUES = 4;

	private final AtomicBoolean done = new AtomicBoolean();

	private final LongAdder wrong = new LongAdder();

	private final LongAdder damaged = new LongAdder();

	@OnBothDrivers
	void everyAnswerIsRightAndNoReplayWritesToAnothersMemory(CudaDriver driver) throws Exception {
		try (Rig rig = new Rig(driver, Rig.limited(LIMIT).withAcquireTimeout(Duration.ofHours(1)));
				ReplayRig first = new ReplayRig(rig, layers(), false, ModelSpec::spillable);
				ReplayRig second = new ReplayRig(rig, layers(), true, ModelSpec::spillable)) {
			List<Map<String, OnnxTensor>> inputs = new ArrayList<>();
			List<List<Object>> answers = new ArrayList<>();
			for (int i = 0; i < ROWS.length * VALUES; i++) {
				inputs.add(Map.of("x", tensor(i, ROWS[i % ROWS.length], WIDTH)));
				answers.add(contentsOf(first.plain.run(inputs.get(i))));
			}
			List<CompletableFuture<Boolean>> callers = new ArrayList<>();
			for (int thread = 0; thread < 6; thread++) {
				ReplayRig model = (thread % 2 == 0) ? first : second;
				Random random = new Random(thread);
				callers.add(Rig.inThread(() -> {
					while (!this.done.get()) {
						int i = random.nextInt(inputs.size());
						this.wrong.add(contentsOf(model.run(inputs.get(i))).equals(answers.get(i)) ? 0 : 1);
					}
					return true;
				}));
			}
			try {
				Random random = new Random(1);
				for (int turn = 0; turn < (rig.isSimulated() ? 15 : 100); turn++) {
					long replayed = first.replays().runs();
					Rig.until(() -> first.replays().runs() > replayed + 150
							|| callers.stream().anyMatch(CompletableFuture::isDone));
					disturb(rig, turn % 5);
					scribble(rig, first.usage(), random.nextInt());
				}
			}
			finally {
				this.done.set(true);
				callers.forEach(Rig::get);
			}
			assertThat(this.wrong.sum()).as("wrong answers").isZero();
			assertThat(this.damaged.sum()).as("words of a scope's that changed").isZero();
		}
	}

	private static void disturb(Rig rig, int kind) throws OrtException {
		switch (kind) {
			case 0 -> rig.pool.spill();
			case 1 -> rig.pool.trim(16 * MIB);
			case 2 -> {
				rig.pool.setLimit(MemorySize.of("20MiB"));
				rig.pool.setLimit(MemorySize.ofBytes(LIMIT));
			}
			case 3 -> {
				try (OnnxModel other = TestModel.models(rig).model("other").spillable().load(TestModel.bytes(3))) {
					TestModel.check(other, 3, 100);
				}
			}
			default -> rig.pool.emptyCache();
		}
	}

	/**
	 * Fills all the memory that can be had, leaves a little for the models, and checks
	 * its own bytes once they have run again.
	 */
	private void scribble(Rig rig, Models.Usage usage, int seed) {
		rig.pools.run((scope) -> {
			DeviceBuffer errors = scope.allocate(256);
			Deque<DeviceBuffer> taken = new ArrayDeque<>();
			try {
				for (Optional<DeviceBuffer> next = rig.pool.tryAllocate(scope.stream(), 256 << 10); next
					.isPresent(); next = rig.pool.tryAllocate(scope.stream(), 256 << 10)) {
					taken.add(next.get());
					Rig.fill(scope.stream(), next.get(), seed);
				}
				while (taken.size() > 96) {
					taken.removeFirst().close();
				}
				scope.stream().synchronize();
				long runs = usage.runs.sum();
				Rig.until(() -> usage.runs.sum() > runs + 20);
				taken.forEach((buffer) -> Rig.check(scope.stream(), buffer, seed, errors));
				this.damaged.add(Rig.word(errors));
			}
			finally {
				taken.forEach(DeviceBuffer::close);
			}
		});
	}

}
