package io.cudapool.driver.jcuda;

import java.io.IOException;
import java.nio.file.Path;

/**
 * The steps of loading the driver, in order. Those that load native code fail with a
 * {@link LinkageError}.
 */
interface Machine {

	String osName();

	String architecture();

	void loadJna();

	/** Opens the driver's library and answers the CUDA version that it supports. */
	int openDriver();

	/** Binds the driver's functions and answers the result of {@code cuInit}. */
	int initializeDriver();

	int deviceCount();

	void loadJCuda() throws IOException;

	/** Where JCuda unpacks its library. */
	Path temporaryFolder();

	/** Whether a file can be written to the temporary folder and executed there. */
	boolean canExecuteInTemporaryFolder();

}
