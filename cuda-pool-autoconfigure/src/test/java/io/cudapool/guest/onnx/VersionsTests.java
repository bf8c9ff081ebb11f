package io.cudapool.guest.onnx;

import io.cudapool.error.CudaUnavailableException;
import io.cudapool.support.LogCapture;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

class VersionsTests {

	@Test
	void anOlderOneIsRefusedAndANewerOneWarnedOf() {
		assertThatExceptionOfType(CudaUnavailableException.class).isThrownBy(() -> Versions.check("1.23.2"))
			.withMessage("The pool cannot serve ONNX Runtime 1.23.2. Use one of versions 1.24 to 1.29.");
		try (LogCapture log = new LogCapture()) {
			Versions.check("1.24.1");
			Versions.check("1.29.0");
			Versions.check("1.30.0");
			assertThat(log.text()).contains("1.30.0").doesNotContain("1.29.0");
		}
	}

}
