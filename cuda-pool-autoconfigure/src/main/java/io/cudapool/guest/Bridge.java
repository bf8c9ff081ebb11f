package io.cudapool.guest;

import java.io.IOException;
import java.io.InputStream;
import java.lang.System.Logger.Level;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;

import io.cudapool.engine.base.Log;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.error.Internal;

/**
 * Loads the C++ library through which guests reach the pool. Each class loader gets a
 * copy of its own, because the JVM lets only one of them load a file.
 *
 * @hidden
 */
@Internal
public final class Bridge {

	/** Names the folder for the copy, in place of {@code java.io.tmpdir}. */
	static final String FOLDER_PROPERTY = "cudapool.bridge.tmpdir";

	static final String RESOURCE = "linux-x86-64/libcudapool-bridge.so";

	private static boolean loaded;

	private Bridge() {
	}

	/**
	 * Loads the library, once.
	 * @throws CudaUnavailableException with the remedy, if this host cannot
	 */
	public static synchronized void load() {
		if (!loaded) {
			requireSupported(System.getProperty("os.name"), System.getProperty("os.arch"));
			loadFrom(Path.of(System.getProperty(FOLDER_PROPERTY, System.getProperty("java.io.tmpdir"))));
			loaded = true;
		}
	}

	/** Whether there is a library for this platform. */
	public static boolean isSupported() {
		return isSupported(System.getProperty("os.name"), System.getProperty("os.arch"));
	}

	/** Loads and tries the library, and returns the hash of its source. */
	public static String check() {
		load();
		try {
			throwAndCatch();
		}
		catch (IllegalStateException expected) {
			return sourceHash();
		}
		throw new CudaUnavailableException("The bridge for guests lost a C++ exception.",
				"Check that the process uses the system's libstdc++.so.6.", null);
	}

	private static boolean isSupported(String system, String architecture) {
		return system.equals("Linux") && (architecture.equals("amd64") || architecture.equals("x86_64"));
	}

	static void requireSupported(String system, String architecture) {
		if (!isSupported(system, architecture)) {
			throw new CudaUnavailableException(
					"Guests need Linux on x86-64, and this is " + system + " on " + architecture + ".",
					"Run there, or leave cuda.pool.guests switched off on this host.", null);
		}
	}

	private static void loadFrom(Path folder) {
		try (InputStream library = Bridge.class.getResourceAsStream(RESOURCE)) {
			if (library == null) {
				throw new CudaUnavailableException("The bridge for guests is not on the class path.",
						"When you repackage the jar, keep io/cudapool/guest/" + RESOURCE + ".", null);
			}
			Path own = Files.createTempDirectory(folder, "cuda-pool-").toAbsolutePath();
			Path copy = own.resolve("libcudapool-bridge.so");
			try {
				Files.copy(library, copy);
				System.load(copy.toString());
			}
			finally {
				Log.quietly("Deleting the copy of the bridge", () -> {
					copy.toFile().delete();
					own.toFile().delete();
				});
			}
		}
		catch (IOException ex) {
			throw new CudaUnavailableException("The bridge for guests could not be copied to " + folder + ": " + ex,
					"Name a writable folder with -D" + FOLDER_PROPERTY + ".", ex);
		}
		catch (UnsatisfiedLinkError ex) {
			throw notLoaded(folder, ex);
		}
	}

	static CudaUnavailableException notLoaded(Path folder, UnsatisfiedLinkError cause) {
		String reason = String.valueOf(cause.getMessage());
		return new CudaUnavailableException("The bridge for guests did not load: " + reason,
				reason.contains("failed to map segment")
						? folder + " is probably mounted noexec. Name another folder with -D" + FOLDER_PROPERTY + "."
						: "It needs glibc 2.17 and the libstdc++ of GCC 5, or newer. Install libstdc++6, and use an"
								+ " image that is not based on musl, as Alpine is.",
				cause);
	}

	/** For a failure that the guest has no way to receive. */
	static void report(String what, Throwable failure) {
		Log.at(Level.WARNING, what + " failed", failure);
	}

	/** Called by the library, for the message of a C++ exception. */
	static byte[] describe(Throwable failure) {
		String text = (failure instanceof CudaPoolException) ? failure.getMessage() : failure.toString();
		return String.valueOf(text).getBytes(StandardCharsets.UTF_8);
	}

	/** Called by the library, for what a native method throws. */
	static Throwable refusal(byte[] message) {
		return new IllegalStateException(new String(message, StandardCharsets.UTF_8));
	}

	private static native String sourceHash();

	private static native void throwAndCatch();

}
