package io.cudapool.driver.jcuda;

import java.io.IOException;
import java.util.Locale;
import java.util.Set;

import io.cudapool.error.CudaUnavailableException;
import jcuda.driver.CUresult;
import org.jspecify.annotations.Nullable;

/**
 * Loads the driver step by step and explains the step that fails. A class that failed to
 * load throws a different error on its second use, so a message depends on the step and
 * on the machine, never on the error.
 */
final class DriverStartup {

	/**
	 * CUDA 12.0 added {@code cuStreamGetId}. JCuda links lazily, so on an older driver
	 * its first call would end the process.
	 */
	private static final int OLDEST_VERSION = 12_000;

	private static final Set<String> X86_64 = Set.of("amd64", "x86_64");

	private static final String INSTALL = "Install the NVIDIA driver, or start the container with --gpus all.";

	private static final String UPGRADE = "Upgrade to NVIDIA driver 525 or later.";

	private DriverStartup() {
	}

	static void run(Machine machine) {
		checkPlatform(machine.osName(), machine.architecture());
		loadJna(machine);
		checkVersion(openDriver(machine));
		initializeDriver(machine);
		loadJCuda(machine);
	}

	private static void checkPlatform(String osName, String architecture) {
		String os = osName.toLowerCase(Locale.ROOT);
		if (!(os.startsWith("linux") || os.startsWith("windows")) || !X86_64.contains(architecture)) {
			throw unavailable("JCuda has no native library for " + osName + " on " + architecture + ".",
					"Run on Linux or Windows with an x86-64 JVM.", null);
		}
	}

	private static void loadJna(Machine machine) {
		try {
			machine.loadJna();
		}
		catch (LinkageError ex) {
			throw unavailable(
					"JNA's native library cannot be loaded, as happens when its temporary folder is read-only or mounted noexec.",
					"Set -Djna.tmpdir and -Djava.io.tmpdir to a writable folder that allows execution.", ex);
		}
	}

	private static int openDriver(Machine machine) {
		try {
			return machine.openDriver();
		}
		catch (LinkageError ex) {
			throw unavailable(
					"The NVIDIA driver's library (" + LocalMachine.driverLibrary(machine.osName()) + ") was not found.",
					INSTALL, ex);
		}
	}

	private static void checkVersion(int version) {
		// The toolkit's stub has no version, and cuInit names it.
		if (version > 0 && version < OLDEST_VERSION) {
			throw unavailable("The NVIDIA driver supports CUDA " + version / 1000 + "." + version % 1000 / 10
					+ ", but 12.0 or later is needed.", UPGRADE, null);
		}
	}

	private static void initializeDriver(Machine machine) {
		int result;
		try {
			result = machine.initializeDriver();
		}
		catch (LinkageError ex) {
			throw unavailable("The NVIDIA driver lacks a function of CUDA 12.0.", UPGRADE, ex);
		}
		if (result != CUresult.CUDA_SUCCESS) {
			throw explain(result);
		}
		if (machine.deviceCount() == 0) {
			throw explain(CUresult.CUDA_ERROR_NO_DEVICE);
		}
	}

	private static CudaUnavailableException explain(int result) {
		return switch (result) {
			case CUresult.CUDA_ERROR_NO_DEVICE -> unavailable("The NVIDIA driver sees no GPU.",
					"Check nvidia-smi and CUDA_VISIBLE_DEVICES, or start the container with --gpus all.", null);
			case CUresult.CUDA_ERROR_STUB_LIBRARY ->
				unavailable("The CUDA toolkit's stub was loaded in place of the NVIDIA driver.",
						"Take the toolkit's stubs folder off the library path, and install the driver.", null);
			case CUresult.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, CUresult.CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE ->
				unavailable("The NVIDIA driver's library does not match its kernel module.",
						"Reboot after a driver upgrade, or take the cuda-compat folder off the library path.", null);
			default -> unavailable(
					"The NVIDIA driver did not start: cuInit answered " + result + " (" + CUresult.stringFor(result)
							+ ").",
					"Check that nvidia-smi works for this user, and look for NVRM errors in the system log.", null);
		};
	}

	private static void loadJCuda(Machine machine) {
		try {
			machine.loadJCuda();
		}
		catch (IOException | LinkageError ex) {
			String remedy = "Set -Djava.io.tmpdir to a writable folder of this user that allows execution.";
			if (!machine.canExecuteInTemporaryFolder()) {
				throw unavailable("JCuda's native library cannot be loaded from " + machine.temporaryFolder()
						+ ", which is read-only or mounted noexec.", remedy, ex);
			}
			if (ex instanceof IOException) {
				throw unavailable("JCuda's native library in " + machine.temporaryFolder()
						+ " is damaged or unreadable, and cannot be replaced.", remedy, ex);
			}
			throw unavailable("JCuda's native library cannot be loaded.",
					"Check that libstdc++ is installed, and that jcuda and jcuda-natives are in one class loader only.",
					ex);
		}
	}

	private static CudaUnavailableException unavailable(String problem, String remedy, @Nullable Throwable cause) {
		return new CudaUnavailableException(problem, remedy, cause);
	}

}
