package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;

import ai.onnxruntime.OnnxTensor;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.SpillGroupStats;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.memory.Models;
import io.cudapool.engine.spill.Group;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

import static io.cudapool.guest.onnx.TestModel.ROWS_PER_MIB;
import static io.cudapool.guest.onnx.TestModel.check;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class OnnxSpillTests {

	private final Rig rig = new Rig(SimulatedDriver.create(),
			Rig.limited(16 * MIB).withAcquireTimeout(Duration.ofMinutes(1)));

	private final OnnxModels models = new OnnxModels(this.rig.pools);

	@AfterEach
	void nothingIsLeft() {
		try (this.rig) {
			this.models.close();
			assertThat(groups()).isEmpty();
			Rig.until(() -> this.rig.pool.stats().usedBytes() == 0);
		}
	}

	private List<SpillGroupStats> groups() {
		return this.rig.pool.stats().spillGroups();
	}

	private Group groupOf(String name) {
		List<Group> found = Internals.engine(this.rig.pool).groups.oldest(Integer.MAX_VALUE);
		return found.stream().filter((group) -> group.name.equals(name)).findAny().orElseThrow();
	}

	@Test
	void moreModelsThanFitAreServed() throws Exception {
		List<OnnxModel> many = new ArrayList<>();
		while (many.size() < 20) {
			many.add(this.models.model("same").spillable().load(TestModel.bytes(many.size())));
		}
		assertThat(groups()).hasSize(20)
			.anyMatch((group) -> !group.resident())
			.extracting(SpillGroupStats::name)
			.contains("same", "same (20)");
		Rig.inThreads(8, (thread) -> {
			Random random = new Random(thread);
			for (int i = 0; i < 15; i++) {
				int factor = random.nextInt(20);
				check(many.get(factor), factor, 1 + random.nextInt(ROWS_PER_MIB / 2));
			}
		});
	}

	@Test
	void aRunBringsTheModelBackAndHoldsIt() throws Exception {
		OnnxModel model = this.models.model("m").spillable().load(TestModel.bytes(2));
		Group group = groupOf("m");
		Models.Usage usage = Internals.engine(this.rig.pool).models.all().get(0);
		assertThat(usage.usedBytes()).isEqualTo(this.rig.pool.stats().usedBytes()).isPositive();
		check(model, 2, 5);

		assertThat(group.spill()).isTrue();
		assertThat(usage.usedBytes()).isZero();
		DeviceBuffer hog = this.rig.pool.allocate(10 * MIB);
		CompletableFuture<Boolean> run = Rig.inThread(() -> check(model, 2, ROWS_PER_MIB));
		Rig.until(() -> group.isResident() && this.rig.pool.stats().waiting() == 1);
		assertThat(group.spill()).isFalse();
		hog.close();
		assertThat(Rig.get(run)).isTrue();
	}

	@Test
	void whatMayBeSharedIsRefused() throws Exception {
		try (OnnxTensor shared = TestModel.tensor(TestModel.WIDTH)) {
			assertThatIllegalArgumentException()
				.isThrownBy(() -> this.models.model("m")
					.spillable()
					.options((options) -> options.addInitializer("scale", shared))
					.load(TestModel.bytes(1)))
				.withMessageContaining("shared");
		}
		assertThatIllegalArgumentException()
			.isThrownBy(() -> this.models.model("m")
				.spillable()
				.options((options) -> options.registerCustomOpsUsingFunction("f"))
				.load(TestModel.bytes(1)))
			.withMessageContaining("custom operators");
	}

}
