package io.cudapool.driver.jcuda;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.error.CudaDriverException;
import io.cudapool.support.OnGpu;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

class NvidiaDriverTests {

	@Test
	void formatsUuidsForCardsAndMigInstances() {
		byte[] card = HexFormat.of().parseHex("00112233445566778899aabbccddeeff");
		assertThat(Devices.formatUuid(card, card, "NVIDIA H100")).isEqualTo("GPU-00112233-4455-6677-8899-aabbccddeeff");
		assertThat(Devices.formatUuid(card, new byte[16], "NVIDIA H100")).startsWith("MIG-00112233-");
		assertThat(Devices.formatUuid(card, card, "NVIDIA H100 MIG 1g.10gb")).startsWith("MIG-00112233-");
	}

	@OnGpu
	void uuidsAreThoseOfNvidiaSmi(CudaDriver driver) throws IOException {
		Process process = new ProcessBuilder("nvidia-smi", "-L").redirectErrorStream(true).start();
		String listing = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
		assertThat(driver.calls().devices()).allSatisfy((device) -> assertThat(listing).contains(device.uuid()));
	}

	@OnGpu
	void jcudasDefaultStreamsHaveTheDriversHandles() {
		assertThat(JCudaHandles.handleOf(jcuda.driver.JCudaDriver.CU_STREAM_LEGACY)).isEqualTo(Cuda.STREAM_LEGACY);
		assertThat(JCudaHandles.handleOf(jcuda.driver.JCudaDriver.CU_STREAM_PER_THREAD))
			.isEqualTo(Cuda.STREAM_PER_THREAD);
	}

	@OnGpu
	void errorsKeepTheirCodeWhenTheApplicationEnablesJCudasExceptions(CudaDriver driver) {
		DriverCalls calls = driver.calls();
		jcuda.driver.JCudaDriver.setExceptionsEnabled(true);
		try {
			assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> calls.isEventComplete(0))
				.withMessageContaining("CUDA_ERROR_INVALID_HANDLE")
				.satisfies((ex) -> assertThat(ex.code()).isEqualTo(Cuda.ERROR_INVALID_HANDLE));
		}
		finally {
			jcuda.driver.JCudaDriver.setExceptionsEnabled(false);
		}
	}

	@OnGpu
	void loadsAgainInEachRestartClassLoader(CudaDriver driver) throws Exception {
		for (int restart = 0; restart < 2; restart++) {
			try (RestartLoader loader = new RestartLoader()) {
				Class<?> type = loader.loadClass(NvidiaDriver.class.getName());
				assertThat(type).isNotSameAs(NvidiaDriver.class);
				CudaDriver again = (CudaDriver) type.getMethod("load").invoke(null);
				assertThat(again.calls().devices()).isEqualTo(driver.calls().devices());
				assertThat(again.calls().currentContext()).isEqualTo(driver.calls().currentContext());
			}
		}
	}

	/**
	 * Like DevTools' loader, defines project classes afresh and leaves jars to its
	 * parent.
	 */
	private static final class RestartLoader extends URLClassLoader {

		RestartLoader() {
			super(new URL[] { NvidiaDriver.class.getProtectionDomain().getCodeSource().getLocation() },
					NvidiaDriver.class.getClassLoader());
		}

		@Override
		protected Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
			if (!name.startsWith(NvidiaDriver.class.getPackageName())) {
				return super.loadClass(name, resolve);
			}
			synchronized (getClassLoadingLock(name)) {
				Class<?> loaded = findLoadedClass(name);
				return (loaded != null) ? loaded : findClass(name);
			}
		}

	}

}
