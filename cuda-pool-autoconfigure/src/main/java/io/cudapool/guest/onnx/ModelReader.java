package io.cudapool.guest.onnx;

import java.io.BufferedInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;

import org.jspecify.annotations.Nullable;

/**
 * Walks the protocol buffer of an ONNX model, for its operators and its external data. It
 * skips all the rest, so it reads no weights.
 */
final class ModelReader {

	/** As deep as protobuf itself reads. */
	private static final int DEEPEST = 100;

	private static final int LONGEST_TEXT = 4096;

	private final InputStream in;

	private final BiConsumer<Message, Texts> listener;

	private long position;

	private ModelReader(InputStream in, BiConsumer<Message, Texts> listener) {
		this.in = in;
		this.listener = listener;
	}

	/**
	 * Reads a stream to its end, and tells a listener of each message after those inside
	 * it.
	 * @throws IOException if it is no ONNX model
	 */
	static void read(InputStream model, BiConsumer<Message, Texts> listener) throws IOException {
		new ModelReader(new BufferedInputStream(model), listener).read(Message.MODEL, Long.MAX_VALUE, 0);
	}

	private void read(Message message, long end, int depth) throws IOException {
		Texts texts = new Texts(new HashMap<>());
		while (this.position < end && (depth > 0 || hasMore())) {
			long tag = varint();
			long length = lengthAfter(tag);
			if (length < 0 || length > end - this.position || depth > DEEPEST) {
				throw new IOException("Not a model.");
			}
			int field = ((tag & 7) == 2) ? (int) (tag >>> 3) : 0;
			Message inner = message.at(field);
			if (inner != null) {
				read(inner, this.position + length, depth + 1);
			}
			else if (message.hasTextAt(field)) {
				texts.byField.computeIfAbsent(field, (key) -> new ArrayList<>()).add(text(length));
			}
			else {
				skip(length);
			}
		}
		this.listener.accept(message, texts);
	}

	private boolean hasMore() throws IOException {
		this.in.mark(1);
		boolean more = this.in.read() >= 0;
		this.in.reset();
		return more;
	}

	/** How many bytes of a field are left, or -1 if its type is unknown. */
	private long lengthAfter(long tag) throws IOException {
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

	private long varint() throws IOException {
		long number = 0;
		for (int shift = 0;; shift += 7) {
			int next = this.in.read();
			if (next < 0 || shift >= Long.SIZE) {
				throw new EOFException();
			}
			this.position++;
			number |= (next & 0x7fL) << shift;
			if (next < 0x80) {
				return number;
			}
		}
	}

	private String text(long length) throws IOException {
		byte[] bytes = this.in.readNBytes((int) Math.min(length, LONGEST_TEXT));
		this.position += bytes.length;
		skip(length - bytes.length);
		return new String(bytes, StandardCharsets.UTF_8);
	}

	private void skip(long length) throws IOException {
		this.in.skipNBytes(length);
		this.position += length;
	}

	/**
	 * The messages of {@code onnx.proto} that lead to a node or to a tensor's external
	 * data.
	 */
	enum Message {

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

	/** The strings of one message. */
	record Texts(Map<Integer, List<String>> byField) {

		List<String> all(int field) {
			return this.byField.getOrDefault(field, List.of());
		}

		/** Empty if the message has none. */
		String one(int field) {
			return all(field).stream().reduce("", (earlier, later) -> later);
		}

	}

}
