package io.cudapool.bench;

import java.util.concurrent.TimeUnit;

import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;
import org.openjdk.jmh.runner.options.VerboseMode;

/**
 * Times {@link PairBenchmark} with JMH, beside PyTorch's allocator.
 */
record HitSuite(Peers peers, Rounds rounds) {

	Table run() throws RunnerException {
		Table table = new Table("Allocator", "Time");
		table.row("cuda-pool", Table.format("%,.1f ns", nanos(false)));
		table.row("cuda-pool, on a borrowed stream", Table.format("%,.0f ns", nanos(true)));
		double torch = this.rounds.medians(() -> this.peers.ask(Peers.TORCH, "pair").figures("ns"))[0][0];
		table.row("PyTorch, from C++", Table.format("%,.0f ns", torch));
		return table;
	}

	private double nanos(boolean borrowed) throws RunnerException {
		return new Runner(new OptionsBuilder().include("PairBenchmark.pair$")
			.param("borrowed", Boolean.toString(borrowed))
			.mode(Mode.AverageTime)
			.timeUnit(TimeUnit.NANOSECONDS)
			.forks(1)
			.jvmArgsAppend("-Xms2g", "-Xmx2g", "-XX:+AlwaysPreTouch")
			.warmupIterations(3)
			.warmupTime(TimeValue.milliseconds(400))
			.measurementIterations(this.rounds.count())
			.measurementTime(TimeValue.milliseconds(400))
			.shouldFailOnError(true)
			.verbosity(VerboseMode.SILENT)
			.build()).runSingle().getPrimaryResult().getStatistics().getPercentile(50);
	}

}
