package io.cudapool.guest.onnx;

import java.io.IOException;
import java.io.InputStream;
import java.io.RandomAccessFile;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtException.OrtErrorCode;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.engine.base.Log;
import org.jspecify.annotations.Nullable;

/**
 * The model of an adopted session, kept for loading again. Its owner may free the bytes,
 * or delete or replace the file, as soon as it has the session. So this holds a file
 * open: the owner's, or a copy with no name, whose pages the system may drop.
 */
final class KeptModel implements ModelSource {

	private static final int CHUNK = 1 << 16;

	private final RandomAccessFile held;

	private final long weightBytes;

	/** Null for a copy. */
	private final @Nullable Path name;

	private final @Nullable Object identity;

	/** A session may go on reading the bytes that it was made from. */
	private volatile @Nullable ByteBuffer mapped;

	private KeptModel(RandomAccessFile held, long weightBytes, @Nullable Path name) {
		this.held = held;
		this.weightBytes = weightBytes;
		this.name = name;
		this.identity = (name != null) ? identityOf(name) : null;
	}

	static KeptModel of(Path file) throws IOException {
		return new KeptModel(new RandomAccessFile(file.toFile(), "r"), new ModelFile(file).weightBytes(), file);
	}

	static KeptModel of(ByteBuffer bytes) throws IOException {
		Path file = Files.createTempFile("cuda-pool-", ".onnx");
		KeptModel copy;
		try {
			copy = new KeptModel(new RandomAccessFile(file.toFile(), "rw"), bytes.remaining(), null);
		}
		finally {
			Files.delete(file);
		}
		try {
			// An interrupt would close a channel.
			byte[] chunk = new byte[CHUNK];
			while (bytes.hasRemaining()) {
				int length = Math.min(CHUNK, bytes.remaining());
				bytes.get(chunk, 0, length);
				copy.held.write(chunk, 0, length);
			}
			return copy;
		}
		catch (IOException ex) {
			copy.close();
			throw ex;
		}
	}

	private static @Nullable Object identityOf(Path file) {
		try {
			return Files.readAttributes(file, BasicFileAttributes.class).fileKey();
		}
		catch (IOException ex) {
			return null;
		}
	}

	@Override
	public long weightBytes() {
		return this.weightBytes;
	}

	@Override
	public OrtSession open(OrtEnvironment environment, SessionOptions options) throws OrtException {
		if (this.name != null) {
			if (this.identity != null && this.identity.equals(identityOf(this.name))) {
				return new ModelFile(this.name).open(environment, options);
			}
			options.addConfigEntry(ModelFile.DATA_FOLDER, String.valueOf(this.name.getParent()));
		}
		return environment.createSession(bytes(), options);
	}

	@Override
	public InputStream read() throws IOException {
		try {
			return new InMemory(bytes()).read();
		}
		catch (OrtException ex) {
			throw new IOException(ex);
		}
	}

	private ByteBuffer bytes() throws OrtException {
		ByteBuffer bytes = this.mapped;
		if (bytes == null) {
			boolean interrupted = Thread.interrupted();
			try {
				bytes = this.held.getChannel().map(FileChannel.MapMode.READ_ONLY, 0, this.held.length());
				this.mapped = bytes;
			}
			catch (IOException ex) {
				throw new OrtException(OrtErrorCode.ORT_NO_SUCHFILE, "Cannot read the model again: " + ex);
			}
			finally {
				if (interrupted) {
					Thread.currentThread().interrupt();
				}
			}
		}
		return bytes;
	}

	void close() {
		try {
			this.held.close();
		}
		catch (IOException ex) {
			Log.at(Level.DEBUG, "Closing a model's file failed", ex);
		}
	}

}
