package io.cudapool.tools;

import java.io.PrintStream;
import java.lang.ref.Reference;
import java.util.List;
import java.util.logging.Level;
import java.util.logging.Logger;

import io.cudapool.driver.jcuda.NvidiaDriver;

import org.springframework.boot.loader.jarmode.JarMode;

/**
 * Runs the command line in place of the application, and ends the process.
 */
final class CudaPoolJarMode implements JarMode {

	@Override
	public boolean accepts(String mode) {
		return mode.equals("cudapool");
	}

	@Override
	public void run(String mode, String[] args) {
		// The application's logging library may print to standard output, which scripts
		// parse.
		PrintStream out = System.out;
		System.setOut(System.err);
		Logger logger = Logger.getLogger("io.cudapool");
		logger.setLevel(Level.WARNING);
		try {
			System.exit(new CommandLine(out, System.err, NvidiaDriver::load, System::nanoTime).run(List.of(args)));
		}
		finally {
			// A logger that is collected forgets its level.
			Reference.reachabilityFence(logger);
		}
	}

}
