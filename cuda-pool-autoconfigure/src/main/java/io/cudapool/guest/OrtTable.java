package io.cudapool.guest;

import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Objects;

import io.cudapool.driver.CaptureGate;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The copy of ONNX Runtime's C API table in which the bridge stands in for some calls.
 * Every session of the process passes through it. Handles are the addresses of ONNX
 * Runtime's objects.
 *
 * @hidden
 */
@Internal
public final class OrtTable {

	private static final List<Setting> SETTINGS = List.of(Setting.values());

	private static volatile @Nullable Listener listener;

	private OrtTable() {
	}

	/**
	 * Puts the copy in the binding's place, once {@link OrtBridge} is open. Only the
	 * first call does anything.
	 * @param binding the field that has the table
	 */
	public static synchronized void standIn(Field binding, Class<?> sessionOptions, Listener calls)
			throws IllegalAccessException {
		if (listener == null) {
			listener = calls;
			binding.setLong(null, copyTable(binding.getLong(null), sessionOptions));
		}
	}

	// The library calls these four. What they throw becomes an OrtException with the same
	// message.

	static boolean set(long options, int setting, int number, String text) {
		return Objects.requireNonNull(listener).set(options, SETTINGS.get(setting), number, text);
	}

	static long create(boolean isName, ByteBuffer model, long options) {
		return Objects.requireNonNull(listener).create(isName, model, options);
	}

	static long run(long session, long arguments, long options, long inputBytes, boolean overlap) throws Exception {
		return Objects.requireNonNull(listener).run(session, new Run(arguments, options, inputBytes, overlap));
	}

	static void release(long session) {
		try {
			Objects.requireNonNull(listener).release(session);
		}
		catch (Throwable ex) {
			Bridge.report("Closing an adopted session", ex);
		}
	}

	/** Called around the creation and the release of every session. */
	static void passGate(boolean enters) {
		if (enters) {
			CaptureGate.enter();
		}
		else {
			CaptureGate.exit();
		}
	}

	private static native long copyTable(long table, Class<?> sessionOptions);

	/** Sends a session's runs and its release to the listener. */
	public static native void adopt(long session);

	/** Makes a run on this thread, and returns its status: 0 unless it failed. */
	public static native long runNow(long session, long arguments);

	/** The names of a run's inputs, or of its outputs. */
	public static native String[] namesOf(long arguments, boolean outputs);

	/**
	 * As {@link #namesOf}, for the values. An output is 0 until it is made, unless
	 * pinned.
	 */
	public static native long[] valuesOf(long arguments, boolean outputs);

	/** Hands values over to a run's caller, as its outputs. */
	public static native void setOutputs(long arguments, long[] values);

	public static native void releaseStatus(long status);

	/** Whether some run options are known to have no adapter, entry or terminate flag. */
	public static native boolean changeNothing(long runOptions);

	/** Whether {@code setTerminate(true)} was last called on some run options. */
	public static native boolean isTerminated(long runOptions);

	/**
	 * Has the scheduler of virtual threads make up for this one's carrier, as it does
	 * during file I/O. On a JDK that has no way to, it does nothing.
	 * @return what {@link #endBlocking} needs
	 */
	public static native long beginBlocking();

	public static native void endBlocking(long begun);

	/** Sleeps for some microseconds, during which a virtual thread keeps its carrier. */
	public static native void nap();

	public static native long cloneOptions(long options);

	public static native void releaseOptions(long options);

	/** Hears of the calls that are not the pool's own. */
	public interface Listener {

		/**
		 * Hears of a change to some session options.
		 * @param number an execution mode or a device. For CUDA, -1 comes first, and asks
		 * whether the provider is really to be added
		 * @param text the CUDA provider's options, as {@code key=value;key=value}
		 */
		boolean set(long options, Setting setting, int number, String text);

		/**
		 * Returns a session, or 0 to have an ordinary one created.
		 * @param model the file's name or its bytes, valid only during the call
		 */
		long create(boolean isName, ByteBuffer model, long options);

		/** Returns the run's status. */
		long run(long session, Run run) throws Exception;

		void release(long session);

	}

	/**
	 * A call of an adopted session.
	 *
	 * @param overlap whether an output shares memory with an input
	 */
	public record Run(long arguments, long options, long inputBytes, boolean overlap) {
	}

	/**
	 * What was done to some session options, in the order of {@code session_options.cpp}.
	 */
	public enum Setting {

		CREATED, RELEASED, CUDA, CPU, TENSOR_RT, OTHER_PROVIDER, EXECUTION_MODE, MEMORY_PATTERNS, NO_MEMORY_PATTERNS,
		SHARED_THREADS, SHARED_WEIGHTS, EXTERNAL_WEIGHTS, CUSTOM_OPERATORS,

		/** Not a call, but an option of the CUDA provider. */
		TUNING

	}

}
