package io.cudapool.tools;

import java.io.PrintStream;
import java.util.List;
import java.util.Set;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.error.InvalidSettingException;

/**
 * Picks the command and the driver, and turns errors into messages and exit statuses.
 */
final class CommandLine {

	static final int OK = 0;

	static final int FAILED = 1;

	static final int BAD_INPUT = 2;

	private static final long SIMULATED_BYTES = 80L << 30;

	private static final String USAGE = """
			Usage: java -Djarmode=cudapool -jar app.jar COMMAND

			  doctor            Check the driver and each device
			    --driver=NAME     cuda (default), simulated or auto

			  replay LOG        Run an allocation log (RMM's CSV, plain or gzip) through a pool
			    --driver=NAME     auto (default), cuda or simulated
			    --allocator=NAME  auto (default), paged, segmented or driver
			    --limit=SIZE      Such as 4GiB or 50% (default 90%)
			    --fit             Find the smallest limit, compare allocators, recommend settings
			    --json            Print one JSON object

			Exit status: 0; 1 when a check fails or the log does not fit; 2 for bad input.
			""";

	private final PrintStream out;

	private final PrintStream err;

	private final Supplier<CudaDriver> gpu;

	private final LongSupplier nanos;

	CommandLine(PrintStream out, PrintStream err, Supplier<CudaDriver> gpu, LongSupplier nanos) {
		this.out = out;
		this.err = err;
		this.gpu = gpu;
		this.nanos = nanos;
	}

	int run(List<String> words) {
		if (words.isEmpty()) {
			this.err.print(USAGE);
			return BAD_INPUT;
		}
		if (words.get(0).equals("help") || words.contains("--help") || words.contains("-h")) {
			this.out.print(USAGE);
			return OK;
		}
		try {
			return run(words.get(0), words.subList(1, words.size()));
		}
		catch (BadInputException ex) {
			return fail(BAD_INPUT, String.valueOf(ex.getMessage()));
		}
		catch (InvalidSettingException ex) {
			return fail(BAD_INPUT, "--" + ex.setting() + "=" + ex.value() + ": " + ex.problem() + " " + ex.remedy());
		}
		catch (CudaUnavailableException ex) {
			return fail(BAD_INPUT, ex.getMessage() + " To replay without a GPU, pass --driver=simulated.");
		}
		catch (CudaPoolException ex) {
			return fail(FAILED, ex.getMessage() + " Run the doctor command to check the device.");
		}
		catch (OutOfMemoryError ex) {
			return fail(BAD_INPUT, "The log is too long for the Java heap. Pass a larger -Xmx before -jar.");
		}
		finally {
			this.out.flush();
		}
	}

	private int run(String command, List<String> words) {
		return switch (command) {
			case "doctor" -> {
				Arguments arguments = new Arguments(command, words, List.of(), Set.of("driver"), Set.of());
				yield new Doctor(this.out).run(driver(arguments, Driver.CUDA));
			}
			case "replay" -> {
				Arguments arguments = new Arguments(command, words, List.of("LOG"),
						Set.of("driver", "allocator", "limit"), Set.of("fit", "json"));
				yield new Replay(arguments, this.out, this.err, new Progress(this.err, this.nanos))
					.run(driver(arguments, Driver.AUTO));
			}
			default -> throw new BadInputException(
					"There is no command '" + command + "'. Start with doctor, replay or help.");
		};
	}

	private Supplier<CudaDriver> driver(Arguments arguments, Driver fallback) {
		return switch (arguments.choice("driver", fallback)) {
			case CUDA -> this.gpu;
			case SIMULATED -> CommandLine::simulated;
			case AUTO -> this::gpuOrSimulated;
		};
	}

	private CudaDriver gpuOrSimulated() {
		try {
			return this.gpu.get();
		}
		catch (CudaUnavailableException ex) {
			this.err.println("Warning: Using the simulated driver. " + ex.problem());
			return simulated();
		}
	}

	private static CudaDriver simulated() {
		return SimulatedDriver.builder().memory(SIMULATED_BYTES).build();
	}

	private int fail(int status, String message) {
		this.err.println("Error: " + message);
		return status;
	}

	private enum Driver {

		AUTO, CUDA, SIMULATED

	}

}
