package io.cudapool.engine.base;

import java.lang.System.Logger.Level;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The engine's log. A handler that throws never disturbs the pool.
 */
@Internal
public final class Log {

	private static final System.Logger LOGGER = System.getLogger("io.cudapool.CudaPools");

	private Log() {
	}

	/**
	 * Loads what logging needs. A class that fails to load on a full heap never recovers.
	 */
	static void load() {
		LOGGER.isLoggable(Level.WARNING);
	}

	public static void at(Level level, String message) {
		at(level, message, null);
	}

	@SuppressWarnings("EmptyCatch")
	public static void at(Level level, String message, @Nullable Throwable cause) {
		try {
			LOGGER.log(level, message, cause);
		}
		catch (RuntimeException | Error ex) {
			// There is nowhere left to report it.
		}
	}

	/** Runs a step whose failure must not stop what follows. */
	public static void quietly(String what, Runnable step) {
		try {
			step.run();
		}
		catch (RuntimeException | Error ex) {
			failed(what, ex);
		}
	}

	@SuppressWarnings("EmptyCatch")
	private static void failed(String what, Throwable cause) {
		try {
			at(Level.WARNING, what + " failed", cause);
		}
		catch (VirtualMachineError ex) {
			// There is no room even for the message.
		}
	}

}
