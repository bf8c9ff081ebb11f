package io.cudapool.driver.jcuda;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;

import com.sun.jna.Native;
import com.sun.jna.NativeLibrary;
import jcuda.JCudaVersion;
import jcuda.LibUtils;

/**
 * The machine that this JVM runs on.
 */
final class LocalMachine implements Machine {

	static String driverLibrary(String osName) {
		return osName.startsWith("Windows") ? "nvcuda.dll" : "libcuda.so.1";
	}

	static NativeLibrary openDriverLibrary() {
		return NativeLibrary.getInstance(driverLibrary(System.getProperty("os.name")));
	}

	@Override
	public String osName() {
		return System.getProperty("os.name");
	}

	@Override
	public String architecture() {
		return System.getProperty("os.arch");
	}

	@Override
	public void loadJna() {
		initialize(Native.class);
	}

	@Override
	public int openDriver() {
		int[] version = new int[1];
		openDriverLibrary().getFunction("cuDriverGetVersion").invokeInt(new Object[] { version });
		return version[0];
	}

	@Override
	public int initializeDriver() {
		return LibCuda.cuInit(0);
	}

	@Override
	public int deviceCount() {
		return Devices.count();
	}

	@Override
	public void loadJCuda() throws IOException {
		String name = LibUtils
			.createLibraryFileName(LibUtils.createPlatformLibraryName("JCudaDriver-" + JCudaVersion.get()));
		try (InputStream library = LibUtils.class.getResourceAsStream("/lib/" + name)) {
			if (library != null) {
				LibraryUnpacker.unpack(library.readAllBytes(), temporaryFolder().resolve(name));
			}
		}
		initialize(jcuda.driver.JCudaDriver.class);
		initialize(HotCalls.class);
	}

	@Override
	public Path temporaryFolder() {
		return Path.of(System.getProperty("java.io.tmpdir"));
	}

	@Override
	public boolean canExecuteInTemporaryFolder() {
		return canExecuteIn(temporaryFolder());
	}

	static boolean canExecuteIn(Path folder) {
		try {
			Path probe = Files.createTempFile(folder, "cuda-pool", ".probe");
			try {
				// On a noexec mount, the system denies execution whatever the mode.
				return probe.toFile().setExecutable(true) && Files.isExecutable(probe);
			}
			finally {
				Files.delete(probe);
			}
		}
		catch (IOException ex) {
			return false;
		}
	}

	private static void initialize(Class<?> type) {
		try {
			Class.forName(type.getName(), true, type.getClassLoader());
		}
		catch (ClassNotFoundException ex) {
			throw new LinkageError(type.getName(), ex);
		}
	}

}
