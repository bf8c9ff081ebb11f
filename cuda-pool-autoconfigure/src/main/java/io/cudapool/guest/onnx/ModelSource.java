package io.cudapool.guest.onnx;

import java.io.File;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtException.OrtErrorCode;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.engine.base.Log;
import org.jspecify.annotations.Nullable;

/**
 * A model's bytes, and the file that they are of, if any. ONNX Runtime opens a file by
 * name wherever that name still means these bytes.
 * <p>
 * Files are mapped, so they take none of the Java heap. Native code would crash on one
 * that is cut short, so it is shown only the mappings of private copies.
 */
final class ModelSource {

	private static final String DATA_FOLDER = "session.model_external_initializers_file_folder_path";

	/** Nothing can lie under this. ONNX Runtime would look in the working directory. */
	private static final String NOWHERE = "/dev/null/external-data";

	private static final int CHUNK = 1 << 16;

	final ModelReader.Contents contents;

	/** From its position to its limit. A session may go on reading them. */
	private final ByteBuffer bytes;

	private final @Nullable Path file;

	/** Which contents of that file it has a copy of. Null if it has none. */
	private final @Nullable Object version;

	/** Where its external data is. Null unless ONNX Runtime can find the file by name. */
	private final @Nullable File folder;

	/** The file with no name that has the bytes, if they are a private copy. */
	private final @Nullable RandomAccessFile copy;

	private ModelSource(ByteBuffer bytes, @Nullable Path file, @Nullable Object version,
			@Nullable RandomAccessFile copy) {
		this.copy = copy;
		this.bytes = bytes;
		this.file = file;
		this.version = version;
		this.folder = (file != null && isKnownByName(file)) ? file.toFile().getParentFile() : null;
		this.contents = ModelReader.read(bytes, this.folder);
	}

	static ModelSource of(ByteBuffer bytes) {
		return new ModelSource(bytes, null, null, null);
	}

	static ModelSource of(Path file) throws OrtException {
		try {
			return new ModelSource(bytesOf(file, isKnownByName(file.toAbsolutePath())), file.toAbsolutePath(), null,
					null);
		}
		catch (IOException | IllegalArgumentException ex) {
			throw new OrtException(OrtErrorCode.ORT_NO_SUCHFILE, "Cannot read " + file.toUri() + ": " + ex);
		}
	}

	/** Keeps bytes that their owner may free, until {@link #release}. */
	static ModelSource keep(ByteBuffer bytes) throws IOException {
		return copyOf(bytes, null, null);
	}

	/** Keeps a file that its owner may delete, replace or overwrite. */
	static ModelSource keep(Path file) throws IOException {
		Object version = versionOf(file);
		return copyOf(bytesOf(file, true), file.toAbsolutePath(), version);
	}

	private static ModelSource copyOf(ByteBuffer bytes, @Nullable Path file, @Nullable Object version)
			throws IOException {
		Path name = Files.createTempFile("cuda-pool-", ".onnx");
		RandomAccessFile copy = null;
		try {
			// An interrupt would close a channel.
			copy = new RandomAccessFile(name.toFile(), "rw");
			byte[] chunk = new byte[CHUNK];
			while (bytes.hasRemaining()) {
				int length = Math.min(CHUNK, bytes.remaining());
				bytes.get(chunk, 0, length);
				copy.write(chunk, 0, length);
			}
			return new ModelSource(bytesOf(name, true), file, version, copy);
		}
		catch (IOException | RuntimeException | Error ex) {
			free(copy);
			throw ex;
		}
		finally {
			Files.delete(name);
		}
	}

	/** Frees a private copy, once no session that was made from it is left. */
	void release() {
		free(this.copy);
	}

	private static void free(@Nullable RandomAccessFile copy) {
		if (copy != null) {
			try (copy) {
				// Its mapping would hold the space until that is garbage-collected.
				copy.setLength(0);
			}
			catch (IOException ex) {
				Log.at(Level.DEBUG, "Freeing the copy of a model failed", ex);
			}
		}
	}

	/**
	 * Reads what cannot be mapped, and any file on Windows, which would not let a mapped
	 * one be deleted.
	 */
	private static ByteBuffer bytesOf(Path file, boolean mapped) throws IOException {
		boolean interrupted = Thread.interrupted();
		try {
			if (mapped && File.separatorChar == '/') {
				try (FileChannel channel = FileChannel.open(file)) {
					return channel.map(FileChannel.MapMode.READ_ONLY, 0, channel.size());
				}
				catch (IOException ex) {
					Log.at(Level.DEBUG, "Mapping a model's file failed", ex);
				}
			}
			return ByteBuffer.wrap(Files.readAllBytes(file));
		}
		finally {
			if (interrupted) {
				Thread.currentThread().interrupt();
			}
		}
	}

	private static Object versionOf(Path file) {
		try {
			return Files.readAttributes(file, "fileKey,size,lastModifiedTime");
		}
		catch (IOException ex) {
			return ex;
		}
	}

	/**
	 * A name means a file only on the default file system. JNI spells it in UTF-8, except
	 * for characters of two {@code char}s.
	 */
	private static boolean isKnownByName(Path file) {
		char highest = "UTF-8".equals(System.getProperty("sun.jnu.encoding")) ? Character.MIN_SURROGATE : 128;
		return file.getFileSystem().equals(FileSystems.getDefault())
				&& file.toString().chars().allMatch((character) -> character < highest);
	}

	OrtSession open(OrtEnvironment environment, SessionOptions options) throws OrtException {
		if (this.file == null) {
			return openBytes(environment, options);
		}
		if (this.folder != null && (this.version == null || this.version.equals(versionOf(this.file)))) {
			return environment.createSession(this.file.toString(), options);
		}
		if (!options.getConfigEntries().containsKey(DATA_FOLDER)) {
			options.addConfigEntry(DATA_FOLDER, Objects.toString(this.folder, NOWHERE));
		}
		try {
			return openBytes(environment, options);
		}
		catch (OrtException ex) {
			throw new OrtException(ex.getCode(),
					"Cannot load " + this.file.toUri() + ". If it has external data, copy both"
							+ " to a folder of the default file system with a plain name. " + ex.getMessage());
		}
	}

	@SuppressWarnings("ByteBufferBackingArray")
	private OrtSession openBytes(OrtEnvironment environment, SessionOptions options) throws OrtException {
		if (this.bytes.isDirect()) {
			return environment.createSession(this.bytes, options);
		}
		if (this.bytes.hasArray() && this.bytes.array().length == this.bytes.remaining()) {
			return environment.createSession(this.bytes.array(), options);
		}
		byte[] array = new byte[this.bytes.remaining()];
		this.bytes.duplicate().get(array);
		return environment.createSession(array, options);
	}

}
