package io.cudapool.guest.onnx;

import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.CudaPools;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.LogCapture;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class OnnxLoadTests {

	@Test
	void aPathOnAnotherFileSystemIsThatFile(@TempDir Path folder) throws Exception {
		Path namesake = Files.write(folder.resolve("m.onnx"), TestModel.bytes(2));
		try (Rig rig = Rig.simulated(64 * MIB);
				OnnxModels models = new OnnxModels(rig.pools);
				FileSystem zip = FileSystems.newFileSystem(folder.resolve("m.zip"), Map.of("create", "true"))) {
			Path inZip = zip.getPath(namesake.toString());
			Files.createDirectories(inZip.getParent());
			TestModel.check(models.load(Files.write(inZip, TestModel.bytes(3))), 3, 4);
			TestModel.check(models.load(namesake), 2, 4);
			assertThatExceptionOfType(OrtException.class).isThrownBy(() -> models.load(zip.getPath("none.onnx")))
				.withMessageContaining("m.zip!/none.onnx");
		}
	}

	@Test
	void aBufferIsReadFromItsPositionToItsLimit() throws Exception {
		byte[] file = TestModel.bytes(2);
		try (Rig rig = Rig.simulated(64 * MIB); OnnxModels models = new OnnxModels(rig.pools)) {
			for (ByteBuffer buffer : List.of(ByteBuffer.allocate(file.length + 9),
					ByteBuffer.allocateDirect(file.length + 9))) {
				buffer.position(5).put(file).flip().position(5);
				TestModel.check(models.model("m").load(buffer), 2, 4);
				TestModel.check(models.model("m").load(buffer.asReadOnlyBuffer()), 2, 4);
				assertThat(buffer.remaining()).isEqualTo(file.length);
			}
		}
	}

	@Test
	void aModelDoesNotKeepTheBytesThatItWasLoadedFrom() throws Exception {
		try (Rig rig = Rig.simulated(64 * MIB); OnnxModels models = new OnnxModels(rig.pools)) {
			List<byte[]> files = new ArrayList<>(List.of(TestModel.bytes(2)));
			WeakReference<byte[]> file = new WeakReference<>(files.get(0));
			OnnxModel model = models.model("m").load(files.remove(0));
			Rig.until(() -> {
				System.gc();
				return file.refersTo(null);
			});
			assertThat(TestModel.check(model, 2, 4)).isTrue();
		}
	}

	@Test
	void externalDataCountsAsWeights(@TempDir Path folder) throws Exception {
		Files.write(folder.resolve("data"), new byte[16 << 20]);
		Path file = Files.write(folder.resolve("m.onnx"),
				Proto.graph()
					.input("x", 1024)
					.externalWeight("w", 1024, 2048, "location", "data", "offset", "4096", "length", "8388608")
					.node("MatMul", "y", Map.of(), "x", "w")
					.output("y", 2048)
					.toModel());
		try (Rig rig = Rig.simulated(12 * MIB); OnnxModels models = new OnnxModels(rig.pools)) {
			models.load(file);
			assertThat(rig.pool.stats().usedBytes()).isBetween(8 * MIB, 9 * MIB);
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> models.load(file))
				.withMessageContaining("Close other models")
				.withMessageNotContaining("smaller inputs");
		}
	}

	@Test
	void externalDataIsFoundInBranchesAndNoFileCountsTwice(@TempDir Path folder) throws Exception {
		Files.write(folder.resolve("one"), new byte[1000]);
		Files.write(folder.resolve("two"), new byte[50]);
		byte[] model = Proto.graph()
			.branch("y", "c", Proto.graph().externalWeight("a", 1, 1, "location", "one"))
			.externalWeight("b", 1, 1, "length", "20", "location", "two")
			.externalWeight("c", 1, 1, "location", "none", "length", "7")
			.toModel();
		Path file = folder.resolve("m.onnx");
		assertThat(ModelSource.of(Files.write(file, model)).contents.weightBytes()).isEqualTo(model.length + 1020);
		for (int length = 0; length < model.length; length++) {
			assertThat(ModelSource.of(Files.write(file, Arrays.copyOf(model, length))).contents.weightBytes())
				.isEqualTo(length);
		}
	}

	@Test
	void closingThePoolsWithAnIdleModelOpenWarnsOfNothing() throws Exception {
		try (Rig rig = Rig.simulated(64 * MIB); OnnxModels models = new OnnxModels(rig.pools)) {
			TestModel.check(models.model("fixed").load(TestModel.bytes(2)), 2, 400);
			TestModel.check(models.model("spillable").spillable().load(TestModel.bytes(3)), 3, 400);
			try (LogCapture log = new LogCapture()) {
				rig.pools.close();
				assertThat(log.text()).isEmpty();
			}
		}
	}

	@Test
	void aRunBesideTheSimulatorSharesNoThreadsThatARefusalWouldEnd() throws Exception {
		// This JVM's environment has no shared threads, so the option would fail the
		// load.
		try (Rig rig = Rig.simulated(64 * MIB); OnnxModels models = new OnnxModels(rig.pools)) {
			TestModel.check(
					models.model("m").options(SessionOptions::disablePerSessionThreads).load(TestModel.bytes(2)), 2, 4);
		}
	}

	@Test
	void aShutdownHookCanLoadAModel() throws Exception {
		assertThat(ChildJvm.run(LateLoad.class)).contains("right: true");
	}

	@Test
	void optionsFromTheModelAreRefusedByName() throws Exception {
		assertThat(ChildJvm.runWithVariable("ORT_LOAD_CONFIG_FROM_MODEL=1", LateLoad.class))
			.contains("ORT_LOAD_CONFIG_FROM_MODEL=1 has")
			.doesNotContain("right");
	}

	static final class LateLoad {

		public static void main(String[] args) {
			CudaPools pools = CudaPools.create(SimulatedDriver.create());
			OnnxModels models = new OnnxModels(pools);
			Runtime.getRuntime().addShutdownHook(new Thread(() -> {
				try (pools) {
					// ONNX Runtime's own hook gives no sign of having run.
					Thread.sleep(300);
					System.out
						.println("right: " + TestModel.check(models.model("late").load(TestModel.bytes(2)), 2, 4));
				}
				catch (Exception ex) {
					System.out.println(ex);
				}
			}));
		}

	}

}
