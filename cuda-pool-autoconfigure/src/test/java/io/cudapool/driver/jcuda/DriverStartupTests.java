package io.cudapool.driver.jcuda;

import java.io.IOException;
import java.nio.file.Path;

import io.cudapool.error.CudaUnavailableException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

class DriverStartupTests {

	private final FakeMachine machine = new FakeMachine();

	@ParameterizedTest
	@CsvSource({ "Linux, amd64", "Windows Server 2022, amd64" })
	void loadsOnASupportedMachine(String os, String architecture) {
		this.machine.os = os;
		this.machine.architecture = architecture;
		DriverStartup.run(this.machine);
		assertThat(this.machine.lastStep).isEqualTo("jcuda");
	}

	@ParameterizedTest
	@CsvSource({ "Linux, aarch64", "Linux, x86", "Mac OS X, x86_64" })
	void namesAnUnsupportedPlatformBeforeLoadingAnything(String os, String architecture) {
		this.machine.os = os;
		this.machine.architecture = architecture;
		assertExplains(os + " on " + architecture, "x86-64");
		assertThat(this.machine.lastStep).isNull();
	}

	@ParameterizedTest
	@CsvSource({ "jna, noexec, -Djna.tmpdir", "open, libcuda.so.1, --gpus all", "init, lacks a function, Upgrade",
			"jcuda, JCuda, libstdc++" })
	void namesTheLibraryThatDoesNotLoad(String step, String problem, String remedy) {
		this.machine.failingStep = step;
		assertExplains(problem, remedy);
	}

	@Test
	void namesANoexecTemporaryFolder() {
		this.machine.failingStep = "jcuda";
		this.machine.executable = false;
		assertExplains("scratch, which is read-only or mounted noexec", "-Djava.io.tmpdir");
	}

	@Test
	void namesALibraryFileThatCannotBeReplaced() {
		this.machine.damaged = true;
		assertExplains("scratch is damaged", "-Djava.io.tmpdir");
	}

	@Test
	void refusesAnOldDriverBeforeBindingIt() {
		this.machine.version = 11_080;
		assertExplains("CUDA 11.8", "525");
		assertThat(this.machine.lastStep).isEqualTo("open");
	}

	@ParameterizedTest
	@CsvSource({ "100, no GPU, CUDA_VISIBLE_DEVICES", "34, stub, stubs folder", "803, kernel module, Reboot",
			"999, 999 (CUDA_ERROR_UNKNOWN), nvidia-smi" })
	void explainsWhyTheDriverDoesNotStart(int result, String problem, String remedy) {
		this.machine.initResult = result;
		assertExplains(problem, remedy);
	}

	@Test
	void refusesADriverWithNoDevices() {
		this.machine.devices = 0;
		assertExplains("no GPU", "CUDA_VISIBLE_DEVICES");
	}

	@Test
	void probingAFolderLeavesNothingBehind(@TempDir Path folder) {
		assertThat(LocalMachine.canExecuteIn(folder)).isTrue();
		assertThat(LocalMachine.canExecuteIn(folder.resolve("absent"))).isFalse();
		assertThat(folder).isEmptyDirectory();
	}

	private void assertExplains(String problem, String remedy) {
		CudaUnavailableException first = failure();
		assertThat(first.problem()).contains(problem);
		assertThat(first.remedy()).contains(remedy);
		assertThat(first.getMessage()).hasLineCount(1).hasSizeLessThan(240).isEqualTo(failure().getMessage());
	}

	private CudaUnavailableException failure() {
		return catchThrowableOfType(CudaUnavailableException.class, () -> DriverStartup.run(this.machine));
	}

	private static final class FakeMachine implements Machine {

		String os = "Linux";

		String architecture = "amd64";

		int version = 12_000;

		int initResult;

		int devices = 1;

		boolean executable = true;

		boolean damaged;

		String failingStep;

		String lastStep;

		private int failures;

		@Override
		public String osName() {
			return this.os;
		}

		@Override
		public String architecture() {
			return this.architecture;
		}

		@Override
		public void loadJna() {
			step("jna");
		}

		@Override
		public int openDriver() {
			step("open");
			return this.version;
		}

		@Override
		public int initializeDriver() {
			step("init");
			return this.initResult;
		}

		@Override
		public int deviceCount() {
			return this.devices;
		}

		@Override
		public void loadJCuda() throws IOException {
			if (this.damaged) {
				throw new IOException("Operation not permitted");
			}
			step("jcuda");
		}

		@Override
		public Path temporaryFolder() {
			return Path.of("scratch");
		}

		@Override
		public boolean canExecuteInTemporaryFolder() {
			return this.executable;
		}

		/** Fails as a static initialiser does: differently from the second time on. */
		private void step(String name) {
			this.lastStep = name;
			if (name.equals(this.failingStep)) {
				throw (this.failures++ == 0) ? new UnsatisfiedLinkError("first") : new NoClassDefFoundError("later");
			}
		}

	}

}
