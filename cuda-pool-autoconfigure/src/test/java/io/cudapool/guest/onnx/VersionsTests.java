package io.cudapool.guest.onnx;

import io.cudapool.error.CudaUnavailableException;
import io.cudapool.support.LogCapture;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

class VersionsTests {

	@Test
	void anOlderOneIsRefusedAndANewerOneWarnedOf() {
		assertThatExceptionOfType(CudaUnavailableException.class).isThrownBy(() -> Versions.check("1.23.2", "old.jar"))
			.withMessageContainingAll("1.23.2", "old.jar", "<exclusion>", "onnxruntime_gpu", "1.24 to 1.29");
		try (LogCapture log = new LogCapture()) {
			Versions.check("1.24.1", "old.jar");
			Versions.check("1.29.0", "old.jar");
			Versions.check("1.30.0", "old.jar");
			assertThat(log.text()).contains("1.30.0").doesNotContain("1.29.0");
		}
	}

}
