package io.cudapool.tools;

import java.io.File;
import java.io.FileInputStream;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.io.PrintStream;
import java.util.function.Supplier;

import io.cudapool.AllocatorType;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;
import io.cudapool.trace.AllocationLog;

/**
 * The {@code replay} command.
 */
final class Replay {

	private final Arguments arguments;

	private final PrintStream out;

	private final PrintStream err;

	private final Progress progress;

	Replay(Arguments arguments, PrintStream out, PrintStream err, Progress progress) {
		this.arguments = arguments;
		this.out = out;
		this.err = err;
		this.progress = progress;
	}

	int run(Supplier<CudaDriver> drivers) {
		AllocatorType allocator = this.arguments.choice("allocator", AllocatorType.AUTO);
		PoolSettings unlimited = PoolSettings.defaults().withAllocator(allocator);
		PoolSettings settings = this.arguments.size("limit").map(unlimited::withLimit).orElse(unlimited);
		AllocationLog log = read(this.arguments.operand(0));
		log.warnings().forEach((warning) -> this.err.println("Warning: " + warning));
		CudaDriver driver = drivers.get();
		Measurement measurement = Measurement.take(log, driver, settings, this.progress);
		Measurement roomy = this.arguments.has("limit") ? null : measurement;
		Advice advice = this.arguments.has("fit") ? Advice.find(log, driver, allocator, roomy, this.progress) : null;
		boolean fits = measurement.firstPass() != null;
		if (measurement.refusal() != null) {
			this.err.println((fits ? "Warning: The log fits a new pool, but a later pass did not fit in "
					: "Error: The log does not fit in ") + MemorySize.format(measurement.limitBytes())
					+ ((advice == null) ? "; --fit finds a limit. " : ". ") + measurement.refusal());
		}
		Report report = new Report(driver.name(), driver.calls().devices().get(0).name(), log, measurement, advice);
		this.out.print(this.arguments.has("json") ? report.json() : report.text());
		return fits ? CommandLine.OK : CommandLine.FAILED;
	}

	private AllocationLog read(String name) {
		File file = new File(name);
		try (InputStream in = new FileInputStream(file)) {
			AllocationLog log = AllocationLog.read(name, this.progress.watch(in, file.length()));
			if (log.events() == 0) {
				throw new BadInputException(
						name + " has no allocate or free rows. Record while the application is working.");
			}
			return log;
		}
		catch (FileNotFoundException ex) {
			throw new BadInputException("Cannot open " + ex.getMessage() + ". Name one log that you may read.");
		}
		catch (IOException ex) {
			throw new BadInputException(name + ": " + ex.getMessage());
		}
	}

}
