package io.cudapool.bench;

import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import java.util.stream.IntStream;

import com.sun.management.ThreadMXBean;
import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.PoolSettings;
import io.cudapool.engine.memory.Span;
import io.cudapool.support.DriverProxy;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.profile.GCProfiler;
import org.openjdk.jmh.results.RunResult;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;
import org.openjdk.jmh.runner.options.VerboseMode;

/**
 * The JMH benchmarks, beside PyTorch's allocator.
 */
final class MicroSuite {

	/** Two forks of the same code can differ by more than the 10% that is to be shown. */
	private static final int ROUNDS = 5;

	private MicroSuite() {
	}

	static void pairs(Report report, Peers peers) throws RunnerException {
		List<Round> rounds = new ArrayList<>();
		while (rounds.size() < ROUNDS) {
			rounds.add(new Round(pair("default", 1), pair("default", 8), pair("bare", 1), pair("full", 1)));
		}
		Forks single = Forks.of(rounds, Round::one);
		Forks parallel = Forks.of(rounds, Round::eight);
		double one = single.median();
		double eight = parallel.median() / 8;
		double torchOne = torchNanos(peers, 1);
		double torchEight = torchNanos(peers, 8);
		reportHit(report, one, torchOne);
		report.atLeast("The same, eight threads: speed / PyTorch's",
				Table.format("%.0f M/s; PyTorch %.2f M/s", 1000 / eight, 1000 / torchEight), torchEight / eight, 50);
		report.atLeast("The same, eight threads / our one thread",
				Table.format("%.0f M/s; %.0f M/s", 1000 / eight, 1000 / one), one / eight, 6);
		long calls = driverCallsInHits();
		report.atMost("Driver calls in 1,000,000 hits", Long.toString(calls), calls, 0);
		double garbage = rounds.get(0).one().getSecondaryResults().get("gc.alloc.rate.norm").getScore();
		long object = bufferObjectBytes();
		report.atMost("Java garbage per hit / the buffer object", Table.format("%.2f B; %d B", garbage, object),
				garbage / object, 1.01);
		Forks bare = Forks.of(rounds, Round::bare);
		Forks full = Forks.of(rounds, Round::full);
		report.atMost("A hit with leak sampling, tenants and a hook / with none",
				Table.format("%.1f ns; %.1f ns", full.median(), bare.median()), full.median() / bare.median(), 1.1);
		report.note("A pair, from the fastest fork to the slowest", "one thread " + single + "; each of eight "
				+ parallel + "; with leak sampling, tenants and a hook " + full + "; with none " + bare);
		report.note("Allocate and close 1 MiB on a borrowed stream",
				Table.format("%.0f ns", nanos(pair("borrowed", 1))));
	}

	/** The first row of {@link #pairs} alone, from one fork. */
	static void hit(Report report, Peers peers, Rounds rounds) throws RunnerException {
		double ours = nanos(pair("default", 1));
		double torch = 1000 / rounds.medians(() -> peers.ask(Peers.TORCH, "pair", 1).figures("Mpairs/s"))[0][0];
		reportHit(report, ours, torch);
	}

	private static void reportHit(Report report, double ours, double torch) {
		report.atLeast("Allocate and close 1 MiB, one thread: speed / PyTorch's",
				Table.format("%.1f ns; PyTorch %.0f ns", ours, torch), torch / ours, 10);
	}

	private static double torchNanos(Peers peers, int threads) {
		return 1000 / Report.median(IntStream.range(0, 3)
			.mapToDouble((i) -> peers.run(Peers.TORCH, "pair", threads).get("Mpairs/s"))
			.toArray());
	}

	/** Housekeeping is off, since its one call a second is no part of a hit. */
	private static long driverCallsInHits() {
		AtomicLong calls = new AtomicLong();
		CudaPools.Builder builder = CudaPools
			.builder(DriverProxy.filtering(Gpu.driver(), (call) -> calls.incrementAndGet() > 0));
		try (CudaPools pools = Internals.manualClock(builder, System::nanoTime).build()) {
			CudaStream stream = pools.addDevice(0, PoolSettings.defaults()).createStream();
			stream.pool().allocate(stream, Gpu.MIB).close();
			long before = calls.get();
			for (int i = 0; i < 1_000_000; i++) {
				stream.pool().allocate(stream, Gpu.MIB).close();
			}
			return calls.get() - before;
		}
	}

	/** A slice is a buffer object and nothing else. */
	private static long bufferObjectBytes() {
		ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
		try (CudaPools pools = Gpu.open(PoolSettings.defaults()); DeviceBuffer buffer = pools.allocate(0, 0)) {
			Span span = Internals.span(buffer);
			DeviceBuffer[] copies = new DeviceBuffer[10_000];
			long before = threads.getCurrentThreadAllocatedBytes();
			for (int i = 0; i < copies.length; i++) {
				copies[i] = Internals.buffer(buffer.stream(), span);
			}
			return (threads.getCurrentThreadAllocatedBytes() - before) / copies.length;
		}
	}

	private static double nanos(RunResult result) {
		return result.getPrimaryResult().getStatistics().getPercentile(50);
	}

	private static RunResult pair(String variant, int threads) throws RunnerException {
		return new Runner(new OptionsBuilder().include("PairBenchmark.pair$")
			.param("variant", variant)
			.threads(threads)
			.mode(Mode.AverageTime)
			.timeUnit(TimeUnit.NANOSECONDS)
			.forks(1)
			.jvmArgsAppend("-Xms2g", "-Xmx2g", "-XX:+AlwaysPreTouch")
			.warmupIterations(3)
			.warmupTime(TimeValue.milliseconds(400))
			.measurementIterations(5)
			.measurementTime(TimeValue.milliseconds(400))
			.addProfiler(GCProfiler.class)
			.shouldFailOnError(true)
			.verbosity(VerboseMode.SILENT)
			.build()).runSingle();
	}

	/** One fork of each, so that a slow spell of the host falls on all of them. */
	private record Round(RunResult one, RunResult eight, RunResult bare, RunResult full) {
	}

	/** One benchmark's times over the rounds, in nanoseconds. */
	private record Forks(double fastest, double median, double slowest) {

		static Forks of(List<Round> rounds, Function<Round, RunResult> benchmark) {
			double[] times = rounds.stream().map(benchmark).mapToDouble(MicroSuite::nanos).sorted().toArray();
			return new Forks(times[0], Report.median(times), times[times.length - 1]);
		}

		@Override
		public String toString() {
			return Table.format("%.1f to %.1f ns", this.fastest, this.slowest);
		}

	}

}
