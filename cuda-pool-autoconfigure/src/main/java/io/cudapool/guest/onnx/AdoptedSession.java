package io.cudapool.guest.onnx;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Objects;
import java.util.concurrent.Executor;
import java.util.stream.Collectors;

import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.SessionOptions;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.error.CudaPoolException;
import io.cudapool.guest.OrtBridge;
import io.cudapool.guest.OrtTable;
import org.jspecify.annotations.Nullable;

/**
 * Somebody else's session, whose runs are a model's.
 * <p>
 * Its owner may keep it after that model has closed with its pools, as a static field
 * does across a restart. The first session then stays only to answer for its names and
 * shapes. The next run loads the model again: into the pools that adopt by then, or else
 * as a plain session.
 */
final class AdoptedSession {

	/** What its owner has. */
	final long handle;

	private final OnnxModel first;

	private final ModelSource source;

	private final OwnerOptions options;

	/** Makes its runs; null once a plain session does. */
	private volatile @Nullable OnnxModel model;

	private volatile @Nullable OrtSession plain;

	private AdoptedSession(OnnxModel first, ModelSource source, OwnerOptions owner) throws OrtException {
		this.handle = first.lend();
		this.first = first;
		this.source = source;
		this.options = owner.copy();
		this.model = first;
	}

	/**
	 * Returns null for a session that is to be left alone, and throws the pool's
	 * refusals.
	 * @param file the model's name, or null if there are its bytes
	 */
	static @Nullable AdoptedSession adopt(ModelSpec spec, OwnerOptions owner, @Nullable String file, ByteBuffer bytes) {
		ModelSource source;
		try {
			source = (file != null) ? ModelSource.keep(Path.of(file)) : ModelSource.keep(bytes);
		}
		catch (IOException | IllegalArgumentException ex) {
			leaveAlone(spec.name(), "its model could not be kept for loading again: " + ex);
			return null;
		}
		AdoptedSession session = null;
		try {
			session = ifPoolable(spec, owner, () -> new AdoptedSession(spec.load(source, owner), source, owner));
			return session;
		}
		finally {
			if (session == null) {
				source.release();
			}
		}
	}

	/** Makes a load, or logs why the session is left alone and returns null. */
	private static <T> @Nullable T ifPoolable(ModelSpec spec, OwnerOptions options, NativeCall<T> load) {
		String obstacle = spec.models().obstacleTo(options);
		if (obstacle == null) {
			try {
				return load.call();
			}
			catch (OrtException | IllegalArgumentException | IllegalStateException ex) {
				obstacle = "it did not load there. " + ex.getMessage();
			}
			catch (CudaPoolException ex) {
				if (!spec.models().hasClosedPools()) {
					throw ex;
				}
				obstacle = "that is closed.";
			}
		}
		leaveAlone(spec.name(), obstacle);
		return null;
	}

	static void leaveAlone(String name, String reason) {
		Log.at(Level.WARNING, "The ONNX Runtime session " + Text.quote(name) + " stays outside the pool, because "
				+ reason.lines().collect(Collectors.joining(" ")));
	}

	/**
	 * Returns the run's status.
	 * @param locking runs the steps that take locks, and waits for them
	 */
	long run(OrtTable.Run run, Executor locking) throws OrtException {
		for (OnnxModel now = this.model; now != null; now = this.model) {
			Long status = now.run(run, locking);
			if (status != null) {
				return status;
			}
			OnnxModel closed = now;
			locking.execute(() -> replace(closed));
		}
		return OrtTable.runNow(NativeRuntime.get().binding.handleOf(Objects.requireNonNull(this.plain)),
				run.arguments());
	}

	private synchronized void replace(OnnxModel closed) {
		if (this.model == closed) {
			closed.close();
			ModelSpec spec = Adoptions.ALL.successor(closed.name(), this.options);
			OnnxModel next = (spec != null) ? ifPoolable(spec, this.options, () -> spec.load(this.source, this.options))
					: null;
			if (next == null) {
				this.plain = loadPlain();
			}
			this.model = next;
		}
	}

	private OrtSession loadPlain() {
		NativeRuntime runtime = NativeRuntime.get();
		try (SessionOptions copy = new SessionOptions()) {
			this.options.copyInto(copy);
			copy.addConfigEntry(GuardedOptions.USE_POOL, "0");
			OrtBridge.setOwnCalls(true);
			return this.source.open(runtime.environment(), copy);
		}
		catch (OrtException ex) {
			throw new IllegalStateException("The pools of the session " + Text.quote(this.first.name())
					+ " have closed, and it did not load again. " + ex.getMessage(), ex);
		}
		finally {
			OrtBridge.setOwnCalls(false);
		}
	}

	synchronized void close() {
		OnnxModel last = this.model;
		if (last != null) {
			last.close();
		}
		this.first.destroy();
		this.options.release();
		OrtSession session = this.plain;
		try (session) {
			this.model = null;
		}
		catch (OrtException ex) {
			Log.at(Level.WARNING, "Closing the session " + Text.quote(this.first.name()) + " failed", ex);
		}
		this.source.release();
	}

}
