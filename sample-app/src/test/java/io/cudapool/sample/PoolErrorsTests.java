package io.cudapool.sample;

import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

import org.springframework.http.HttpHeaders;
import org.springframework.web.ErrorResponse;

import static org.assertj.core.api.Assertions.assertThat;

class PoolErrorsTests {

	@ParameterizedTest
	@EnumSource(mode = EnumSource.Mode.EXCLUDE, names = "TOO_LARGE")
	void everyKindOfOverloadAsksToRetry(Reason reason) {
		ErrorResponse answer = new PoolErrors().refuse(new CudaOutOfMemoryException(reason, 1, "For the operator"));
		assertThat(answer.getStatusCode().value()).isEqualTo(503);
		assertThat(answer.getHeaders().getFirst(HttpHeaders.RETRY_AFTER)).isEqualTo("1");
		assertThat(answer.getBody().getDetail()).contains("Try again").doesNotContain("operator");
	}

}
