package io.cudapool.guest.onnx;

import java.io.File;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;

import org.jspecify.annotations.Nullable;

/**
 * Walks the protocol buffer of an ONNX model, for its operators and its external data. It
 * skips all the rest, so it reads no weights.
 */
final class ModelReader {

	/** As deep as protobuf itself reads. */
	private static final int DEEPEST = 100;

	private static final int LONGEST_TEXT = 4096;

	private final ByteBuffer in;

	private final @Nullable File folder;

	private final Operators operators = new Operators();

	/** The bytes that tensors take of each file of external data. */
	private final Map<File, Long> external = new HashMap<>();

	/** The entries that say where the current tensor's external data is. */
	private final Map<String, String> entries = new HashMap<>();

	private ModelReader(ByteBuffer in, @Nullable File folder) {
		this.in = in;
		this.folder = folder;
	}

	/**
	 * Does not fail on what is no ONNX model, since loading that explains more.
	 * @param folder where its external data is, if it can have any
	 */
	static Contents read(ByteBuffer model, @Nullable File folder) {
		ModelReader reader = new ModelReader(model.duplicate(), folder);
		try {
			reader.read(Message.MODEL, model.limit(), 0);
		}
		catch (BufferUnderflowException | IllegalArgumentException ex) {
			reader.operators.markUnread();
			reader.external.clear();
		}
		return new Contents(model.remaining() + reader.external.values().stream().mapToLong(Long::longValue).sum(),
				reader.operators);
	}

	private void read(Message message, int end, int depth) {
		Map<Integer, List<String>> texts = new HashMap<>();
		while (this.in.position() < end) {
			long tag = varint();
			long length = lengthAfter(tag);
			if (length < 0 || length > end - this.in.position() || depth > DEEPEST) {
				throw new IllegalArgumentException("Not a model.");
			}
			int next = this.in.position() + (int) length;
			int field = ((tag & 7) == 2) ? (int) (tag >>> 3) : 0;
			Message inner = message.at(field);
			if (inner != null) {
				read(inner, next, depth + 1);
			}
			else if (message.hasTextAt(field)) {
				byte[] text = new byte[(int) Math.min(length, LONGEST_TEXT)];
				this.in.get(text);
				texts.computeIfAbsent(field, (key) -> new ArrayList<>()).add(new String(text, StandardCharsets.UTF_8));
			}
			this.in.position(next);
		}
		IntFunction<List<String>> all = (field) -> texts.getOrDefault(field, List.of());
		IntFunction<String> last = (field) -> all.apply(field).stream().reduce("", (earlier, later) -> later);
		switch (message) {
			case NODE -> this.operators.addNode(last.apply(7), last.apply(4), all.apply(1), all.apply(2));
			case FUNCTION -> this.operators.addFunction(last.apply(10), last.apply(1));
			case ENTRY -> this.entries.put(last.apply(1), last.apply(2));
			case TENSOR -> countExternalData();
			default -> {
				// It only leads to those.
			}
		}
	}

	/** Models may share a file, so it counts whole only for a tensor with no length. */
	private void countExternalData() {
		String location = this.entries.get("location");
		if (location != null && this.folder != null) {
			File data = new File(this.folder, location);
			long size = data.length();
			long length = Long.parseLong(this.entries.getOrDefault("length", "0"));
			this.external.merge(data, (length > 0) ? Math.min(length, size) : size,
					(before, more) -> Math.min(size, before + more));
		}
		this.entries.clear();
	}

	/** How many bytes of a field are left, or -1 if its type is unknown. */
	private long lengthAfter(long tag) {
		return switch ((int) (tag & 7)) {
			case 0 -> {
				varint();
				yield 0;
			}
			case 1 -> Long.BYTES;
			case 2 -> varint();
			case 5 -> Integer.BYTES;
			default -> -1;
		};
	}

	private long varint() {
		long number = 0;
		for (int shift = 0; shift < Long.SIZE; shift += 7) {
			byte next = this.in.get();
			number |= (next & 0x7fL) << shift;
			if (next >= 0) {
				return number;
			}
		}
		throw new IllegalArgumentException("Not a number.");
	}

	/**
	 * The messages of {@code onnx.proto} that lead to a node or to a tensor's external
	 * data.
	 */
	private enum Message {

		MODEL, FUNCTION, GRAPH, NODE, ATTRIBUTE, SPARSE_TENSOR, TENSOR, ENTRY;

		/** The one that a field of this holds, if any. */
		private @Nullable Message at(int field) {
			return switch (this) {
				case MODEL -> (field == 7) ? GRAPH : (field == 25) ? FUNCTION : null;
				case FUNCTION -> (field == 7) ? NODE : null;
				case GRAPH -> (field == 1) ? NODE : (field == 5) ? TENSOR : (field == 15) ? SPARSE_TENSOR : null;
				case NODE -> (field == 5) ? ATTRIBUTE : null;
				case ATTRIBUTE -> (field == 5 || field == 10) ? TENSOR : (field == 6 || field == 11) ? GRAPH : null;
				case SPARSE_TENSOR -> (field == 1 || field == 2) ? TENSOR : null;
				case TENSOR -> (field == 13) ? ENTRY : null;
				case ENTRY -> null;
			};
		}

		private boolean hasTextAt(int field) {
			return field > 0 && (this == FUNCTION || this == NODE || this == ENTRY);
		}

	}

	/**
	 * What the pool must know of a model before it loads it.
	 *
	 * @param weightBytes about how much its weights take: the size of its file and its
	 * external data
	 */
	record Contents(long weightBytes, Operators operators) {

	}

}
