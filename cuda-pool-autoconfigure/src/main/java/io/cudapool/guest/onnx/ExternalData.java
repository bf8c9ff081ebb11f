package io.cudapool.guest.onnx;

import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.HashMap;
import java.util.Map;

/** Finds how much a model keeps in other files. */
final class ExternalData {

	/** The bytes that tensors take of each file. */
	private final Map<File, Long> taken = new HashMap<>();

	private final File model;

	/** The entries of the tensor that is being read. */
	private final Map<String, String> entries = new HashMap<>();

	private ExternalData(File model) {
		this.model = model;
	}

	/** 0 for a file that is no ONNX model, which loading it then explains. */
	static long bytesOf(File model) {
		try (InputStream in = new FileInputStream(model)) {
			ExternalData data = new ExternalData(model);
			ModelReader.read(in, (message, texts) -> {
				if (message == ModelReader.Message.ENTRY) {
					data.entries.put(texts.one(1), texts.one(2));
				}
				else if (message == ModelReader.Message.TENSOR) {
					data.countTensor();
				}
			});
			return data.taken.values().stream().mapToLong(Long::longValue).sum();
		}
		catch (IOException | NumberFormatException ex) {
			return 0;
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

}
