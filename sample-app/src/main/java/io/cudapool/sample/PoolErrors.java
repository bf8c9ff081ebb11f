package io.cudapool.sample;

import java.util.concurrent.TimeoutException;

import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaPoolException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpStatus;
import org.springframework.web.ErrorResponse;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.RestControllerAdvice;

/**
 * Tells a client whether trying again can help. The pool's own message is for the
 * operator, and goes to the log.
 */
@RestControllerAdvice(assignableTypes = BlurController.class)
class PoolErrors {

	private static final Logger LOG = LoggerFactory.getLogger(PoolErrors.class);

	@ExceptionHandler({ CudaPoolException.class, TimeoutException.class })
	ErrorResponse refuse(Exception ex) {
		LOG.warn("Refused a request: {}", ex.getMessage());
		if (ex instanceof CudaOutOfMemoryException full && full.reason() == CudaOutOfMemoryException.Reason.TOO_LARGE) {
			return ErrorResponse.create(ex, HttpStatus.CONTENT_TOO_LARGE,
					"The photo needs more GPU memory than this server may use. Choose a smaller one.");
		}
		String cause = (ex instanceof TimeoutException) ? "The server is busy with other photos."
				: "The GPU is busy or unavailable.";
		return ErrorResponse.builder(ex, HttpStatus.SERVICE_UNAVAILABLE, cause + " Try again.")
			.header(HttpHeaders.RETRY_AFTER, "1")
			.build();
	}

}
