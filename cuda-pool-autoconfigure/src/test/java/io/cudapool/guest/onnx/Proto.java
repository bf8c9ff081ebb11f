package io.cudapool.guest.onnx;

import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Map;
import java.util.stream.Stream;

/**
 * Writes protocol buffers, and with them the few parts of an ONNX model that tests need.
 */
final class Proto {

	static final int FLOAT = 1;

	static final int INT64 = 7;

	static final int BOOL = 9;

	private final ByteArrayOutputStream out = new ByteArrayOutputStream();

	private int opset = 17;

	private Proto function;

	/**
	 * Gives the model its one function, in the domain "local", which is one operator.
	 */
	Proto withFunction(String name, String operator) {
		this.function = new Proto().text(1, name)
			.text(10, "local")
			.text(4, "in")
			.text(5, "out")
			.message(7, new Proto().text(4, operator).text(1, "in").text(2, "out"))
			.message(9, new Proto().number(2, this.opset));
		return this;
	}

	Proto inOpset(int version) {
		this.opset = version;
		return this;
	}

	Proto number(int field, long value) {
		varint(field << 3);
		varint(value);
		return this;
	}

	Proto bytes(int field, byte[] value) {
		varint(field << 3 | 2);
		varint(value.length);
		this.out.writeBytes(value);
		return this;
	}

	Proto text(int field, String value) {
		return bytes(field, value.getBytes(StandardCharsets.UTF_8));
	}

	Proto message(int field, Proto value) {
		return bytes(field, value.out.toByteArray());
	}

	private void varint(long value) {
		long rest = value;
		for (; (rest & ~0x7fL) != 0; rest >>>= 7) {
			this.out.write((int) (rest & 0x7f | 0x80));
		}
		this.out.write((int) rest);
	}

	static Proto graph() {
		return new Proto().text(2, "test");
	}

	/**
	 * Adds a node, whose outputs are parted by commas. An attribute is a whole number.
	 */
	Proto node(String operator, String outputs, Map<String, Integer> attributes, String... inputs) {
		Proto node = new Proto().text(4, operator);
		Stream.of(inputs).forEach((input) -> node.text(1, input));
		Stream.of(outputs.split(",")).forEach((output) -> node.text(2, output));
		attributes.forEach((name, value) -> node.message(5, new Proto().text(1, name).number(3, value).number(20, 2)));
		return message(1, node);
	}

	/** Adds a node of another domain than the standard one. */
	Proto foreignNode(String domain, String operator, String output, String... inputs) {
		Proto node = new Proto().text(4, operator).text(7, domain).text(2, output);
		Stream.of(inputs).forEach((input) -> node.text(1, input));
		return message(1, node);
	}

	/** Adds a RandomUniformLike node that gives the same numbers in every session. */
	Proto seededRandom(String output, String like) {
		Proto seed = new Proto().text(1, "seed").number(20, 1);
		seed.varint(2 << 3 | 5);
		seed.out.writeBytes(ByteBuffer.allocate(Float.BYTES).order(ByteOrder.LITTLE_ENDIAN).putFloat(7).array());
		return message(1, new Proto().text(4, "RandomUniformLike").text(1, like).text(2, output).message(5, seed));
	}

	/** Adds an If node whose branches are the same graph. */
	Proto branch(String outputs, String condition, Proto graph) {
		Proto node = new Proto().text(4, "If").text(1, condition);
		Stream.of(outputs.split(",")).forEach((output) -> node.text(2, output));
		Stream.of("then_branch", "else_branch")
			.forEach((name) -> node.message(5, new Proto().text(1, name).message(6, graph).number(20, 5)));
		return message(1, node);
	}

	/** Adds a Loop node that carries one value, and has no condition and no last turn. */
	Proto loop(String output, String input, Proto body) {
		return message(1,
				new Proto().text(4, "Loop")
					.text(1, "")
					.text(1, "")
					.text(1, input)
					.text(2, output)
					.message(5, new Proto().text(1, "body").message(6, body).number(20, 5)));
	}

	Proto scalarInput(String name, int type) {
		return message(11, new Proto().text(1, name)
			.message(2, new Proto().message(1, new Proto().number(1, type).message(2, new Proto()))));
	}

	/** Adds an input of any shape, with a type as ONNX numbers it. */
	Proto anyInput(String name, int type) {
		return message(11, ofAnyShape(name, type));
	}

	Proto anyOutput(String name, int type) {
		return message(12, ofAnyShape(name, type));
	}

	Proto vectorOutput(String name, int length) {
		Proto shape = new Proto().message(1, new Proto().number(1, length));
		return message(12, new Proto().text(1, name)
			.message(2, new Proto().message(1, new Proto().number(1, FLOAT).message(2, shape))));
	}

	private static Proto ofAnyShape(String name, int type) {
		return new Proto().text(1, name).message(2, new Proto().message(1, new Proto().number(1, type)));
	}

	Proto weight(String name, float[] values, long... shape) {
		Proto tensor = new Proto().number(2, FLOAT).text(8, name);
		Arrays.stream(shape).forEach((length) -> tensor.number(1, length));
		ByteBuffer raw = ByteBuffer.allocate(values.length * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
		raw.asFloatBuffer().put(values);
		return message(5, tensor.bytes(9, raw.array()));
	}

	/** Adds a weight that lies in another file. Entries alternate keys and values. */
	Proto externalWeight(String name, long rows, long columns, String... entries) {
		Proto tensor = new Proto().number(2, FLOAT).text(8, name).number(1, rows).number(1, columns).number(14, 1);
		for (int i = 0; i < entries.length; i += 2) {
			tensor.message(13, new Proto().text(1, entries[i]).text(2, entries[i + 1]));
		}
		return message(5, tensor);
	}

	Proto input(String name, int width) {
		return message(11, rowsOf(name, width));
	}

	Proto output(String name, int width) {
		return message(12, rowsOf(name, width));
	}

	private static Proto rowsOf(String name, int width) {
		Proto shape = new Proto().message(1, new Proto().text(2, "rows")).message(1, new Proto().number(1, width));
		return new Proto().text(1, name)
			.message(2, new Proto().message(1, new Proto().number(1, FLOAT).message(2, shape)));
	}

	/** The file of a model with this graph. */
	byte[] toModel() {
		Proto model = new Proto();
		if (this.function != null) {
			model.message(25, this.function).message(8, new Proto().text(1, "local").number(2, 1));
		}
		return model.number(1, 8)
			.message(8, new Proto().number(2, this.opset))
			.message(8, new Proto().text(1, "com.microsoft").number(2, 1))
			.message(7, this).out.toByteArray();
	}

}
