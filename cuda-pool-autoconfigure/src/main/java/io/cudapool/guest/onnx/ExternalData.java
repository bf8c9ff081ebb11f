package io.cudapool.guest.onnx;

import java.io.BufferedInputStream;
import java.io.EOFException;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

import org.jspecify.annotations.Nullable;

/**
 * Finds how much a model keeps in other files. It walks the protocol buffer, and skips
 * all but the messages that lead to a tensor, so it reads no weights.
 */
final class ExternalData {

	/** As deep as protobuf itself reads. */
	private static final int DEEPEST = 100;

	private static final int LONGEST_TEXT = 4096;

	private final InputStream in;

	/** The bytes that tensors take of each file. */
	private final Map<File, Long> taken = new HashMap<>();

	private final File model;

	/** The entries of the tensor that is being read. */
	private final Map<String, String> entries = new HashMap<>();

	private String key = "";

	private String value = "";

	private long position;

	private ExternalData(InputStream in, File model) {
		this.in = in;
		this.model = model;
	}

	/** 0 for a file that is no ONNX model, which loading it then explains. */
	static long bytesOf(File model) {
		try (InputStream in = new BufferedInputStream(new FileInputStream(model))) {
			ExternalData walk = new ExternalData(in, model);
			walk.read(Message.MODEL, model.length(), 0);
			return walk.taken.values().stream().mapToLong(Long::longValue).sum();
		}
		catch (IOException | NumberFormatException ex) {
			return 0;
		}
	}

	private void read(Message message, long end, int depth) throws IOException {
		while (this.position < end) {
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
			else if (message == Message.ENTRY && field == 1) {
				this.key = text(length);
			}
			else if (message == Message.ENTRY && field == 2) {
				this.value = text(length);
			}
			else {
				skip(length);
			}
		}
		if (message == Message.ENTRY) {
			this.entries.put(this.key, this.value);
		}
		else if (message == Message.TENSOR) {
			countTensor();
		}
	}

	/** Models may share a file, so it counts whole only for a tensor with no length. */
	private void countTensor() {
		String location = this.entries.get("location");
		if (location != null) {
			File data = new File(this.model.getParentFile(), location);
			long size = data.length();
			long length = Long.parseLong(this.entries.getOrDefault("length", "0"));
			this.taken.merge(data, (length > 0) ? Math.min(length, size) : size,
					(before, more) -> Math.min(size, before + more));
		}
		this.entries.clear();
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

	/** The messages of {@code onnx.proto} that lead to a tensor's external data. */
	private enum Message {

		MODEL, FUNCTION, GRAPH, NODE, ATTRIBUTE, SPARSE_TENSOR, TENSOR, ENTRY;

		/** The one that a field of this holds, if any. */
		@Nullable Message at(int field) {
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

	}

}
