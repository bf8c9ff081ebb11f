package io.cudapool.tools;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import java.util.stream.Stream;

import com.jayway.jsonpath.JsonPath;
import io.cudapool.AllocatorType;
import io.cudapool.MemorySize;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.guest.Bridge;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.tools.Advice.Candidate;
import net.minidev.json.parser.JSONParser;
import net.minidev.json.parser.ParseException;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.yaml.snakeyaml.Yaml;

import org.springframework.boot.loader.jarmode.JarMode;
import org.springframework.core.io.support.SpringFactoriesLoader;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

class CommandLineTests {

	private static final String LOG = """
			Thread,Time,Action,Pointer,Size,Stream
			1,00:00:00.000001,allocate,0x1000,104857600,0x0
			1,00:00:00.000002,allocate,0x2000,1000,0x10
			1,00:00:00.000003,free,0x1000,104857600,0x0
			1,00:00:00.000004,allocate,0x1000,209715200,0x10
			""";

	@TempDir
	Path folder;

	private Supplier<CudaDriver> gpu = () -> {
		throw new CudaUnavailableException("There is no libcuda.", "Install the driver.", null);
	};

	private long nanosPerLook;

	private String out;

	private String err;

	@BeforeEach
	void writeLog() throws IOException {
		Files.writeString(this.folder.resolve("log.csv"), LOG);
	}

	@Test
	void isRegisteredAsAJarMode() {
		assertThat(SpringFactoriesLoader.loadFactories(JarMode.class, getClass().getClassLoader()))
			.anyMatch((mode) -> mode.accepts("cudapool") && !mode.accepts("tools"));
	}

	@Test
	void warnsOfOtherOutputButRefusesADamagedEvent() throws Exception {
		String mixed = LOG.replace("\n", "\nINFO Executor: heartbeat\n");
		Files.writeString(this.folder.resolve("log.csv"), mixed);
		assertThat(run("replay @log.csv --json --driver=simulated")).isZero();
		assertThat(json()).containsEntry("events", 4).containsEntry("peakLiveBytes", 209_716_200);
		assertThat(this.err).contains("Warning: Skipped 5 lines that are no events");
		Files.writeString(this.folder.resolve("log.csv"), mixed + "1,00:00:00.000005,fr");
		assertThat(run("replay @log.csv --json --driver=simulated")).isEqualTo(2);
		assertThat(this.err).contains("Line 11");
	}

	@OnBothDrivers
	void printsOnlyOneJsonObject(CudaDriver driver) throws Exception {
		this.gpu = () -> driver;
		assertThat(run("replay @log.csv --json")).isZero();
		assertThat(json()).containsEntry("driver", driver.name())
			.containsEntry("events", 4)
			.containsEntry("peakLiveBytes", 209_716_200)
			.doesNotContainKey("fitBytes");
		assertThat(number("peakReservedBytes")).isBetween(209_716_200.0, 1.0 * GIB);
		assertThat(Stream.of("coldMillis", "warmNanosPerEvent", "driverCalls").map(this::number))
			.allMatch((value) -> value > 0);
		assertThat(this.err).isEmpty();
	}

	@Test
	void saysSoWhenItFallsBackToTheSimulator() {
		assertThat(run("replay @log.csv")).isZero();
		assertThat(this.err).contains("simulated", "There is no libcuda.");
		assertThat(this.out).contains("simulated", "limit 72 GiB", "4 on 2 streams", "200 MiB", "not a GPU's");
	}

	@Test
	void exitsWithOneWhenTheLogDoesNotFit() throws Exception {
		assertThat(run("replay --limit 150MB @log.csv --json --allocator SEGMENTED")).isEqualTo(1);
		assertThat(this.err).contains("does not fit in 150 MiB", "--fit");
		assertThat(json()).containsEntry("fits", false)
			.containsEntry("peakReservedBytes", null)
			.containsEntry("allocator", "segmented");
	}

	@OnBothDrivers
	void theLimitThatFitFindsIsOneThatRuns(CudaDriver driver) throws Exception {
		this.gpu = () -> driver;
		assertThat(run("replay @log.csv --fit --json")).isZero();
		long fit = (long) number("fitBytes");
		assertThat(JsonPath.<List<String>>read(this.out, "$.allocators[*].allocator")).containsExactly("paged",
				"segmented", "driver");
		assertThat(run("replay @log.csv --limit=" + fit)).isZero();
		assertThat(run("replay @log.csv --limit=" + (fit - 2 * MIB))).isEqualTo(1);
	}

	@Test
	void fitEndsWithSettingsThatTheLogRunsIn() {
		assertThat(run("replay @log.csv --fit --allocator=segmented")).isZero();
		Object yaml = new Yaml().load(this.out.substring(this.out.indexOf("cuda:\n")));
		String limit = JsonPath.read(yaml, "$.cuda.pool.limit");
		assertThat(JsonPath.<String>read(yaml, "$.cuda.pool.allocator")).isEqualTo("segmented");
		assertThat(MemorySize.of(limit).toBytes(0)).isBetween(220 * MIB, 400 * MIB);
		assertThat(run("replay @log.csv --allocator=segmented --limit=" + limit)).isZero();
	}

	@Test
	void recommendsAnotherAllocatorOnlyForAClearGain() {
		assertThat(recommended(100, 95, 200)).isEqualTo(AllocatorType.PAGED);
		assertThat(recommended(100, 80, 85)).isEqualTo(AllocatorType.SEGMENTED);
		assertThat(recommended(100, 80, 70)).isEqualTo(AllocatorType.DRIVER);
	}

	private static AllocatorType recommended(long paged, long segmented, long driver) {
		return Advice
			.choose(List.of(candidate(AllocatorType.PAGED, paged), candidate(AllocatorType.SEGMENTED, segmented),
					candidate(AllocatorType.DRIVER, driver)), AllocatorType.AUTO)
			.allocator();
	}

	private static Candidate candidate(AllocatorType allocator, long fit) {
		return new Candidate(new Measurement(allocator, GIB, null, null, null), OptionalLong.of(fit));
	}

	@Test
	void recommendsNothingWhenTheDeviceIsTooSmall() {
		this.gpu = () -> SimulatedDriver.builder().memory(128 * MIB).build();
		assertThat(run("replay @log.csv --fit")).isEqualTo(1);
		assertThat(this.out).contains("No limit on this device is enough").doesNotContain("cuda:");
	}

	@Test
	void aSlowRunShowsProgressAndWarningsOnStandardError() throws Exception {
		Files.writeString(this.folder.resolve("log.csv"), LOG + "1,0,free,0x9000,1,0x0\n");
		this.nanosPerLook = 1_000_000_000;
		assertThat(run("replay @log.csv --fit --json --driver=simulated")).isZero();
		assertThat(this.err).contains("Reading: ", "Skipped 1 free", "warm pass 5 of 5",
				"Fitting the driver allocator");
		assertThat(json()).containsEntry("events", 5);
	}

	@ParameterizedTest
	@CsvSource(delimiter = '|', textBlock = """
			''                                | Usage:
			reply                             | no command 'reply'
			replay                            | LOG is missing
			replay @log.csv --limit 4 GB      | 'GB' is one argument too many
			replay @log.csv --limt=4GB        | no option --limt. It has --allocator, --driver, --fit, --json, --limit.
			replay @log.csv --limit --json    | --limit needs a value
			replay @log.csv --limit=0.8       | '0.8' is not a size
			replay @log.csv --limit=81GiB     | --limit=81GiB: The device has only 80 GiB.
			replay @log.csv --fit --fit       | given twice
			replay @log.csv --json=false      | takes no value
			replay @log.csv --driver=gpu      | Choose from auto, cuda, simulated.
			replay @log.csv --driver=cuda     | Install the driver. To replay without a GPU
			replay @missing.csv               | Cannot open
			replay @.                         | Name one log
			replay @bad.csv --json            | bad.csv: Line 6: '1,0,alloc,0x9000,1,0x0' looks like an event
			replay @empty.csv                 | has no allocate or free rows
			doctor now                        | 'now' is one argument too many
			""", quoteCharacter = '`')
	void badInputExitsWithTwoAndNamesTheCause(String line, String cause) throws IOException {
		Files.writeString(this.folder.resolve("bad.csv"), LOG + "1,0,alloc,0x9000,1,0x0\n");
		Files.writeString(this.folder.resolve("empty.csv"), LOG.lines().findFirst().orElseThrow());
		assertThat(run(line.replace("''", ""))).isEqualTo(2);
		assertThat(this.err).contains(cause);
		assertThat(this.out).isEmpty();
	}

	@Test
	void helpGoesToStandardOutput() {
		assertThat(run("replay --help")).isZero();
		assertThat(this.out).contains("doctor", "replay LOG");
	}

	@OnBothDrivers
	void doctorTriesEveryAllocatorAndAKernel(CudaDriver driver) {
		this.gpu = () -> driver;
		int status = run("doctor");
		assertThat(this.out.replaceAll(" +", " ")).contains(driver.calls().devices().get(0).uuid(),
				"Allocator paged ok", "Allocator segmented ok", "Allocator driver ok", "Kernel launch ok",
				"All checks passed.");
		assertThat(this.out)
			.containsPattern("Bridge for guests +" + (Bridge.isSupported() ? "ok, build \\w{16}" : "none"));
		assertThat(status).isZero();
	}

	@Test
	void doctorGivesTheRemedyForAMissingDriver() {
		assertThat(run("doctor")).isEqualTo(1);
		assertThat(this.out).contains("FAILED: There is no libcuda.", "Install the driver.", "1 check failed.");
	}

	@Test
	void doctorCarriesOnPastFailuresAndGivesEachItsRemedy() {
		SimulatedDriver driver = SimulatedDriver.builder().devices(3).build();
		driver.failNext("createPage", Cuda.ERROR_INVALID_VALUE);
		driver.registerTwin("store", (launch) -> {
		});
		driver.occupy(1, 16 * GIB);
		driver.injectStickyError(2);
		this.gpu = () -> driver;
		assertThat(run("doctor")).isEqualTo(1);
		assertThat(this.out.replaceAll(" +", " ")).containsSubsequence("Device 0", "paged FAILED",
				"cuda.pool.allocator", "segmented ok", "did not store", "Device 1", "what holds the device's memory",
				"Device 2", "Xid", "10 checks failed.");
	}

	/** A word that starts with {@code @} is a file in the test's folder. */
	private int run(String line) {
		List<String> words = Stream.of(line.split(" "))
			.filter((word) -> !word.isEmpty())
			.map((word) -> word.startsWith("@") ? this.folder.resolve(word.substring(1)).toString() : word)
			.toList();
		ByteArrayOutputStream output = new ByteArrayOutputStream();
		ByteArrayOutputStream errors = new ByteArrayOutputStream();
		AtomicLong clock = new AtomicLong();
		int status = new CommandLine(new PrintStream(output, true, StandardCharsets.UTF_8),
				new PrintStream(errors, true, StandardCharsets.UTF_8), this.gpu,
				() -> clock.addAndGet(this.nanosPerLook))
			.run(words);
		this.out = output.toString(StandardCharsets.UTF_8);
		this.err = errors.toString(StandardCharsets.UTF_8);
		return status;
	}

	@SuppressWarnings("unchecked")
	private Map<String, Object> json() throws ParseException {
		return (Map<String, Object>) new JSONParser(JSONParser.MODE_RFC4627).parse(this.out.strip());
	}

	private double number(String name) {
		return JsonPath.<Number>read(this.out, "$." + name).doubleValue();
	}

}
