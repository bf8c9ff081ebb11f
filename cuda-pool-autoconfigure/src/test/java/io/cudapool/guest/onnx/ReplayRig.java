package io.cudapool.guest.onnx;

import java.nio.FloatBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.UnaryOperator;
import java.util.stream.LongStream;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.Result;
import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.Internals;
import io.cudapool.engine.admission.Grant;
import io.cudapool.engine.admission.Ticket;
import io.cudapool.engine.memory.Models;
import io.cudapool.guest.replay.Run;
import io.cudapool.support.Rig;

import org.springframework.test.util.ReflectionTestUtils;

import static org.assertj.core.api.Assertions.assertThat;

/** A model with replay on, beside a plain session whose bits its answers must have. */
final class ReplayRig implements AutoCloseable {

	static final int WIDTH = 64;

	/** The third run of a shape is captured, and the next replayed. */
	static final int RUNS_TO_CAPTURE = 3;

	static final OrtEnvironment ENVIRONMENT = OrtEnvironment.getEnvironment();

	final OnnxModel model;

	final OrtSession plain;

	/** Null for a model that was loaded. */
	final OrtSession adopted;

	private final Rig rig;

	ReplayRig(Rig rig, Proto graph) throws Exception {
		this(rig, graph, false, UnaryOperator.identity());
	}

	ReplayRig(Rig rig, Proto graph, boolean adopt, UnaryOperator<ModelSpec> options) throws Exception {
		OnnxModels models = TestModel.models(rig);
		ModelSpec spec = options.apply(models.model("m").replay());
		byte[] file = graph.toModel();
		this.rig = rig;
		this.plain = create(file);
		this.adopted = adopt ? spec.adopt(() -> create(file)) : null;
		this.model = adopt ? models.all().get(0) : spec.load(file);
	}

	private OrtSession create(byte[] file) throws OrtException {
		try (SessionOptions options = new SessionOptions()) {
			options.setIntraOpNumThreads(1);
			if (!this.rig.isSimulated()) {
				options.addCUDA(0);
			}
			return ENVIRONMENT.createSession(file, options);
		}
	}

	/** Two layers, whose Gemm adds its bias through a buffer that grows with the rows. */
	static Proto layers() {
		return Proto.graph()
			.input("x", WIDTH)
			.weight("first", random(1, WIDTH * 4 * WIDTH), WIDTH, 4 * WIDTH)
			.weight("bias", random(2, 4 * WIDTH), 4 * WIDTH)
			.weight("second", random(3, 4 * WIDTH * WIDTH), 4 * WIDTH, WIDTH)
			.node("Gemm", "wide", Map.of(), "x", "first", "bias")
			.node("Tanh", "hidden", Map.of(), "wide")
			.node("MatMul", "narrow", Map.of(), "hidden", "second")
			.node("Add", "y", Map.of(), "narrow", "x")
			.output("y", WIDTH)
			.output("hidden", 4 * WIDTH);
	}

	static float[] random(int seed, int count) {
		Random random = new Random(seed);
		float[] values = new float[count];
		for (int i = 0; i < count; i++) {
			values[i] = random.nextFloat() - 0.5f;
		}
		return values;
	}

	static OnnxTensor tensor(int seed, long... shape) throws OrtException {
		int count = (int) LongStream.of(shape).reduce(1, Math::multiplyExact);
		return OnnxTensor.createTensor(ENVIRONMENT, FloatBuffer.wrap(random(seed, count)), shape);
	}

	/** Closes a result, and returns all that could be read of it. */
	static List<Object> contentsOf(Result result) throws OrtException {
		try (result) {
			List<Object> contents = new ArrayList<>();
			for (Map.Entry<String, OnnxValue> output : result) {
				contents.add(output.getKey());
				contents.add(output.getValue().getInfo().toString());
				contents
					.add((output.getValue() instanceof OnnxTensor tensor && tensor.getInfo().type != OnnxJavaType.STRING
							&& tensor.getInfo().getNumElements() > 0) ? tensor.getByteBuffer() : "");
			}
			return contents;
		}
	}

	Result run(Map<String, OnnxTensor> inputs) throws OrtException {
		return (this.adopted != null) ? this.adopted.run(inputs) : this.model.run(inputs);
	}

	/** Runs both, compares their answers, and closes the inputs. */
	void check(Map<String, OnnxTensor> inputs) throws OrtException {
		assertThat(contentsOf(run(inputs))).isEqualTo(contentsOf(this.plain.run(inputs)));
		inputs.values().forEach(OnnxTensor::close);
	}

	/** Checks some runs of that many rows, each with values of its own. */
	void check(int runs, int rows) throws OrtException {
		for (int i = 0; i < runs; i++) {
			check(Map.of("x", tensor(31 * rows + i + (int) usage().runs.sum(), rows, WIDTH)));
		}
	}

	Models.Usage usage() {
		return Internals.engine(this.rig.pool).models.all()
			.stream()
			.filter((one) -> one.name.equals("m"))
			.findFirst()
			.orElseThrow();
	}

	/**
	 * Takes the lane on which an input would be replayed, as a long replay does, until
	 * the result is run.
	 */
	Runnable occupyLaneOf(OnnxTensor input) {
		ModelContext context = copy().model;
		Run run = new RunRequest(context, Map.of("x", input), this.model.getOutputNames(), Map.of(), null).feed()
			.begin(context.replayed);
		Grant grant = Rig.get(context.device.enqueue(Ticket.credit(context.credit(), 0, 0, run.route())));
		return () -> {
			grant.close();
			run.leave();
		};
	}

	ModelCopy copy() {
		return (ModelCopy) ReflectionTestUtils.getField(this.model, "first");
	}

	Models.Replays replays() {
		return usage().replays();
	}

	@Override
	public void close() throws OrtException {
		try (this.plain; this.adopted) {
			if (this.adopted == null) {
				this.model.close();
			}
		}
	}

}
