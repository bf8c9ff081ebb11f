package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

import io.cudapool.engine.base.Log;
import io.cudapool.error.CudaUnavailableException;

/**
 * The versions of ONNX Runtime that the pool can serve.
 */
final class Versions {

	private static final int OLDEST = 24;

	private static final int NEWEST = 29;

	static final String SUPPORTED = "versions 1." + OLDEST + " to 1." + NEWEST;

	static final String REPLACE_THE_JAR = "Add <exclusion><groupId>com.microsoft.onnxruntime</groupId>"
			+ "<artifactId>onnxruntime</artifactId></exclusion> to the dependency that brings it, and depend on"
			+ " com.microsoft.onnxruntime:onnxruntime_gpu, one of " + SUPPORTED + ".";

	private static final Pattern FORM = Pattern.compile("1\\.(\\d{1,4})\\b.*");

	private Versions() {
	}

	/** Refuses an older one. Its C API only grows, so a newer one gets a warning. */
	static void check(String version, String jar) {
		Matcher matcher = FORM.matcher(version);
		int minor = matcher.matches() ? Integer.parseInt(matcher.group(1)) : 0;
		if (minor < OLDEST) {
			throw new CudaUnavailableException(
					"The pool cannot serve ONNX Runtime " + version + ", which is in " + jar + ".", REPLACE_THE_JAR,
					null);
		}
		if (minor > NEWEST) {
			Log.at(Level.WARNING,
					"ONNX Runtime " + version + " is newer than the pool was tested with: " + SUPPORTED + ".");
		}
	}

}
