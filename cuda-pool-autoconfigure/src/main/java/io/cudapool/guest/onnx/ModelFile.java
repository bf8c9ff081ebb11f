package io.cudapool.guest.onnx;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtException.OrtErrorCode;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.SessionOptions;

/**
 * Creates a session from a {@link Path}. ONNX Runtime opens files by name, and a name
 * means that file only on the default file system. Any other file is read by Java.
 */
record ModelFile(Path file) implements ModelSource {

	static final String DATA_FOLDER = "session.model_external_initializers_file_folder_path";

	/** Nothing can lie under this. ONNX Runtime would look in the working directory. */
	private static final String NOWHERE = "/dev/null/external-data";

	/** 0 if it cannot be read, which opening it then explains. */
	@Override
	public long weightBytes() {
		try {
			Path whole = this.file.toAbsolutePath();
			return Files.size(whole) + (isKnownByName(whole) ? ExternalData.bytesOf(whole.toFile()) : 0);
		}
		catch (IOException ex) {
			return 0;
		}
	}

	@Override
	public OrtSession open(OrtEnvironment environment, SessionOptions options) throws OrtException {
		if (isKnownByName(this.file.toAbsolutePath())) {
			return environment.createSession(this.file.toAbsolutePath().toString(), options);
		}
		if (!options.getConfigEntries().containsKey(DATA_FOLDER)) {
			options.addConfigEntry(DATA_FOLDER, NOWHERE);
		}
		try {
			return environment.createSession(Files.readAllBytes(this.file), options);
		}
		catch (IOException ex) {
			throw new OrtException(OrtErrorCode.ORT_NO_SUCHFILE, "Cannot read " + this.file.toUri() + ": " + ex);
		}
		catch (OrtException ex) {
			throw new OrtException(ex.getCode(),
					"Cannot load " + this.file.toUri() + ". If it has external data, copy both"
							+ " to a folder of the default file system with a plain name. " + ex.getMessage());
		}
	}

	@Override
	public InputStream read() throws IOException {
		return Files.newInputStream(this.file);
	}

	/** JNI spells a name in UTF-8, except for characters of two {@code char}s. */
	private static boolean isKnownByName(Path file) {
		char highest = "UTF-8".equals(System.getProperty("sun.jnu.encoding")) ? Character.MIN_SURROGATE : 128;
		return file.getFileSystem().equals(FileSystems.getDefault())
				&& file.toString().chars().allMatch((character) -> character < highest);
	}

}
