package io.cudapool.guest.onnx;

import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;

import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.CudaPools;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.ChildJvm;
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
