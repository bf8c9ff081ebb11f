package io.cudapool.error;

import java.util.Set;

/**
 * A call to the CUDA driver returned an error code.
 */
public class CudaDriverException extends CudaPoolException {

	private static final long serialVersionUID = 1L;

	private static final Set<Integer> STICKY = Set.of(226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911);

	private final int code;

	private final boolean ruinous;

	/**
	 * Creates the exception.
	 * @param call the driver function, such as {@code cuMemAlloc}
	 * @param code its {@code CUresult}
	 * @param description the code's name and whatever else is known
	 */
	public CudaDriverException(String call, int code, String description) {
		super(call + " failed with error " + code + ": " + description);
		this.code = code;
		this.ruinous = false;
	}

	private CudaDriverException(CudaDriverException original) {
		super(String.valueOf(original.getMessage()), original);
		this.code = original.code;
		this.ruinous = true;
	}

	/**
	 * The same error, known to have ruined the context although its code need not.
	 * @hidden
	 */
	@Internal
	public CudaDriverException asSticky() {
		return isSticky() ? this : new CudaDriverException(this);
	}

	/**
	 * The error that ruined a context, for one more request that fails of it.
	 * @hidden
	 */
	@Internal
	public CudaDriverException again() {
		return new CudaDriverException(this);
	}

	/** The driver's {@code CUresult}. */
	public int code() {
		return this.code;
	}

	/** Whether the error has ruined the context, so that only a new process recovers. */
	public boolean isSticky() {
		return this.ruinous || STICKY.contains(this.code);
	}

}
