package io.cudapool.guest.onnx;

import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.Map;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtLoraAdapter;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.RunOptions;
import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.Internals;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

import static io.cudapool.guest.onnx.ReplayRig.ENVIRONMENT;
import static io.cudapool.guest.onnx.ReplayRig.RUNS_TO_CAPTURE;
import static io.cudapool.guest.onnx.ReplayRig.WIDTH;
import static io.cudapool.guest.onnx.ReplayRig.layers;
import static io.cudapool.guest.onnx.ReplayRig.tensor;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

/**
 * Whatever could make a replay differ runs in the ordinary way, and the model says why.
 */
@Tag("onnx-runtime")
@EnabledOnOs(value = OS.LINUX, architectures = "amd64")
class NeverWrongTests {

	private static final int RUNS = 3 * RUNS_TO_CAPTURE;

	private static Proto rows() {
		return Proto.graph().input("x", WIDTH);
	}

	private static void assertNeverReplayed(ReplayRig model, String reason) {
		assertThat(model.replays().runs()).isZero();
		assertThat(model.replays().bytes()).isZero();
		assertThat(model.replays().reason()).contains(reason);
	}

	private static void assertOrdinary(CudaDriver driver, Proto graph, String reason) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB); ReplayRig model = new ReplayRig(rig, graph)) {
			model.check(RUNS, 5);
			assertNeverReplayed(model, reason);
		}
	}

	@OnBothDrivers
	void controlFlow(CudaDriver driver) throws Exception {
		Proto branch = Proto.graph().node("Neg", "inner", Map.of(), "x").anyOutput("inner", Proto.FLOAT);
		assertOrdinary(driver,
				rows().weight("zero", new float[1])
					.node("ReduceSum", "sum", Map.of("keepdims", 0), "x")
					.node("Less", "negative", Map.of(), "sum", "zero")
					.branch("y", "negative", branch)
					.anyOutput("y", Proto.FLOAT),
				"is control flow");
	}

	@OnBothDrivers
	void aShapeThatDependsOnValues(CudaDriver driver) throws Exception {
		assertOrdinary(driver,
				rows().node("Relu", "some", Map.of(), "x")
					.node("NonZero", "y", Map.of(), "some")
					.anyOutput("y", Proto.INT64),
				"depends on values");
	}

	@OnBothDrivers
	void aRandomOperator(CudaDriver driver) throws Exception {
		assertOrdinary(driver,
				rows().seededRandom("noise", "x").node("Add", "y", Map.of(), "x", "noise").output("y", WIDTH),
				"is random");
	}

	@OnBothDrivers
	void anOperatorThatIsNotKnown(CudaDriver driver) throws Exception {
		assertOrdinary(driver,
				Proto.graph()
					.input("x", WIDTH)
					.foreignNode("com.microsoft", "Trilu", "y", "x")
					.anyOutput("y", Proto.FLOAT),
				"com.microsoft:Trilu");
	}

	@OnBothDrivers
	void aModelThatChangesItsWeights(CudaDriver driver) throws Exception {
		// The CUDA provider has training mode only in this older set of operators.
		assertOrdinary(driver,
				rows().inOpset(9)
					.weight("scale", ReplayRig.random(1, WIDTH), WIDTH)
					.weight("mean", new float[WIDTH], WIDTH)
					.weight("variance", ReplayRig.random(2, WIDTH), WIDTH)
					.node("BatchNormalization", "y,nextMean,nextVariance,savedMean,savedVariance", Map.of(), "x",
							"scale", "scale", "mean", "variance")
					.node("Neg", "z", Map.of(), "nextMean")
					.output("y", WIDTH)
					.anyOutput("z", Proto.FLOAT),
				"changes its weights");
	}

	@OnBothDrivers
	void aSequence(CudaDriver driver) throws Exception {
		assertOrdinary(driver,
				rows().node("SequenceConstruct", "both", Map.of(), "x", "x")
					.node("ConcatFromSequence", "y", Map.of("axis", 0), "both")
					.output("y", WIDTH),
				"sequences");
	}

	@OnBothDrivers
	void strings(CudaDriver driver) throws Exception {
		assertOrdinary(driver, rows().node("Cast", "y", Map.of("to", 8), "x").anyOutput("y", 8),
				(driver instanceof SimulatedDriver) ? "not a tensor of numbers" : "not read by the GPU");
	}

	@OnBothDrivers
	void anOutputThatIsAnInput(CudaDriver driver) throws Exception {
		assertOrdinary(driver, rows().node("Neg", "y", Map.of(), "x").output("y", WIDTH).output("x", WIDTH),
				"output 'x'");
	}

	/**
	 * The CPU reads the shape. Beside the simulator, the replay that it changes fails.
	 */
	@OnBothDrivers
	void anInputThatTheCpuReads(CudaDriver driver) throws Exception {
		Proto graph = rows().anyInput("shape", Proto.INT64)
			.node("Reshape", "other", Map.of(), "x", "shape")
			.node("Softmax", "y", Map.of(), "other")
			.anyOutput("y", Proto.FLOAT);
		try (Rig rig = Rig.of(driver, 256 * MIB); ReplayRig model = new ReplayRig(rig, graph)) {
			for (int run = 0; run < RUNS; run++) {
				long rows = 1L << run % 5;
				model.check(Map.of("x", tensor(run, 1, WIDTH), "shape",
						OnnxTensor.createTensor(ENVIRONMENT, new long[] { rows, WIDTH / rows })));
			}
			assertNeverReplayed(model, rig.isSimulated() ? "A replay failed" : "input 'shape'");
		}
	}

	/** The GPU computes a shape, which the CPU then needs. */
	@OnGpu
	void aCopyToTheHostHarmsNoRunAndIsNotTriedForEver(CudaDriver driver) throws Exception {
		Proto graph = rows().node("ArgMax", "columns", Map.of("axis", 1, "keepdims", 0), "x")
			.node("ConstantOfShape", "zeros", Map.of(), "columns")
			.node("ReduceSum", "sum", Map.of("keepdims", 0), "x")
			.node("Add", "y", Map.of(), "zeros", "sum")
			.anyOutput("y", Proto.FLOAT);
		try (Rig rig = Rig.of(driver, 256 * MIB); ReplayRig model = new ReplayRig(rig, graph)) {
			model.check(4 * RUNS, 2);
			assertNeverReplayed(model, "could not be captured");
		}
	}

	/** Parts of different widths need a table of addresses from the host. */
	@OnGpu
	void aCopyFromTheHost(CudaDriver driver) throws Exception {
		assertOrdinary(driver,
				rows().node("Concat", "two", Map.of("axis", 1), "x", "x")
					.node("Concat", "y", Map.of("axis", 1), "two", "x")
					.anyOutput("y", Proto.FLOAT),
				"host");
	}

	@OnBothDrivers
	void profiling(CudaDriver driver, @TempDir Path folder) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB);
				ReplayRig model = new ReplayRig(rig, layers(), false, (spec) -> spec
					.options((options) -> options.enableProfiling(folder.resolve("profile").toString())))) {
			model.check(RUNS, 5);
			assertNeverReplayed(model, "profiled");
		}
	}

	@OnBothDrivers
	void anOutputThatOverlapsAnInput(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB);
				ReplayRig model = new ReplayRig(rig, rows().node("Neg", "y", Map.of(), "x").output("y", WIDTH));
				OnnxTensor x = tensor(1, 5, WIDTH)) {
			model.check(RUNS_TO_CAPTURE, 5);
			float first = x.getFloatBuffer().get(0);
			for (int run = 1; run <= RUNS; run++) {
				model.model.run(Map.of("x", x), Map.of("y", x)).close();
				assertThat(x.getFloatBuffer().get(0)).isEqualTo((run % 2 == 0) ? first : -first);
			}
			assertThat(model.replays().runs()).isZero();
			assertThat(model.replays().reason()).contains("pinned");
		}
	}

	@OnBothDrivers
	void optionsThatMayChangeTheRun(CudaDriver driver) throws Exception {
		try (Rig rig = Rig.of(driver, 256 * MIB);
				ReplayRig model = new ReplayRig(rig, layers());
				OnnxTensor x = tensor(1, 5, WIDTH);
				RunOptions options = new RunOptions()) {
			model.check(RUNS_TO_CAPTURE, 5);
			model.model.run(Map.of("x", x), options).close();
			assertThat(model.replays().runs()).isOne();
			options.setTerminate(true);
			assertThatExceptionOfType(OrtException.class).isThrownBy(() -> model.model.run(Map.of("x", x), options));
			options.setTerminate(false);
			options.addRunConfigEntry("some.entry", "1");
			model.model.run(Map.of("x", x), options).close();
			assertThat(model.replays().runs()).isOne();
		}
	}

	@OnBothDrivers
	void anAdapter(CudaDriver driver) throws Exception {
		// A flat buffer: the root's place, the format's name, and a table with version 1
		// and no parameters.
		byte[] file = HexFormat.of()
			.parseHex("14000000" + "544f5254" + "0c000c000400000000000800" + "0c000000010000000400000000000000");
		try (Rig rig = Rig.of(driver, 256 * MIB);
				ReplayRig model = new ReplayRig(rig, layers());
				OnnxTensor x = tensor(1, 5, WIDTH);
				OrtLoraAdapter adapter = OrtLoraAdapter.create(file);
				RunOptions options = new RunOptions()) {
			model.check(RUNS_TO_CAPTURE, 5);
			options.addActiveLoraAdapter(adapter);
			model.model.run(Map.of("x", x), options).close();
			assertThat(model.replays().runs()).isZero();
			assertThat(model.replays().reason()).contains("adapter");
		}
	}

	/** They may have the names of standard ones, so the library alone counts. */
	@Test
	void aLibraryOfCustomOperators(@TempDir Path folder) throws Exception {
		assumeTrue(Files.isExecutable(Path.of("/usr/bin/g++")), "Needs g++");
		Path source = Files.writeString(folder.resolve("ops.cpp"),
				"extern \"C\" void* RegisterCustomOps(void*, void*) { return nullptr; }");
		String library = folder.resolve("libops.so").toString();
		assertThat(new ProcessBuilder("g++", "-shared", "-fPIC", "-o", library, source.toString()).start().waitFor())
			.isZero();

		try (Rig rig = Rig.simulated(64 * MIB);
				OnnxModels models = new OnnxModels(rig.pools);
				SessionOptions owners = new SessionOptions()) {
			owners.registerCustomOpLibrary(library);
			ModelSpec spec = models.model("m").replay();
			try (OrtSession adopted = spec.adopt(() -> ENVIRONMENT.createSession(layers().toModel(), owners))) {
				assertThat(Internals.engine(rig.pool).models.all().get(0).replays().reason()).contains("custom");
			}
			try (ReplayRig model = new ReplayRig(rig, layers(), false,
					(own) -> own.options((options) -> options.registerCustomOpLibrary(library)))) {
				model.check(RUNS, 5);
				assertNeverReplayed(model, "custom operators");
			}
		}
	}

	/** A graph would miss that copy, and index its cache with whatever it found. */
	@Test
	void attentionThatCopiesItsLengthsBesideItsStream() {
		Proto graph = rows().foreignNode("com.microsoft", "MultiHeadAttention", "y", "x", "x", "x", "", "", "", "keys",
				"values", "length");
		assertThat(ModelReader.read(ByteBuffer.wrap(graph.toModel()), null).operators().obstacle())
			.contains("from the host");
	}

}
