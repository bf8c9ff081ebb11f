package io.cudapool.error;

import org.jspecify.annotations.Nullable;

/**
 * CUDA, a device or a feature of one cannot be used on this machine.
 */
public class CudaUnavailableException extends CudaPoolException {

	private static final long serialVersionUID = 1L;

	private final String problem;

	private final String remedy;

	public CudaUnavailableException(String problem, String remedy, @Nullable Throwable cause) {
		super(problem + " " + remedy, cause);
		this.problem = problem;
		this.remedy = remedy;
	}

	/** What is wrong, as a sentence. */
	public String problem() {
		return this.problem;
	}

	/** What to do about it, as a sentence. */
	public String remedy() {
		return this.remedy;
	}

}
