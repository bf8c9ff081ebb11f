package io.cudapool.autoconfigure;

import io.cudapool.error.CudaUnavailableException;

import org.springframework.boot.diagnostics.AbstractFailureAnalyzer;
import org.springframework.boot.diagnostics.FailureAnalysis;

/**
 * Reports why no GPU is usable, and how to run without one.
 */
final class CudaUnavailableFailureAnalyzer extends AbstractFailureAnalyzer<CudaUnavailableException> {

	@Override
	protected FailureAnalysis analyze(Throwable rootFailure, CudaUnavailableException cause) {
		String remedy = cause.remedy();
		return new FailureAnalysis("CUDA cannot be used. " + cause.problem(), remedy.contains("cuda.pool.driver")
				? remedy : remedy + " To run without a GPU, set cuda.pool.driver to simulated or auto.", cause);
	}

}
