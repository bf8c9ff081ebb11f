package io.cudapool.driver.simulated;

import io.cudapool.driver.Cuda;
import io.cudapool.error.CudaDriverException;
import org.jspecify.annotations.Nullable;

/** An error code on its way to {@link CallGate}, which adds the name of the call. */
final class Refusal extends RuntimeException {

	static final int INVALID_PTX = 218;

	static final int ILLEGAL_STATE = 401;

	static final int NOT_FOUND = 500;

	static final int CONTEXT_DESTROYED = 709;

	static final int NOT_PERMITTED = 800;

	static final int CAPTURE_UNSUPPORTED = 900;

	static final int CAPTURE_INVALIDATED = 901;

	static final int CAPTURE_MERGE = 902;

	static final int CAPTURE_UNMATCHED = 903;

	static final int CAPTURE_UNJOINED = 904;

	static final int CAPTURE_ISOLATION = 905;

	static final int CAPTURE_IMPLICIT = 906;

	static final int CAPTURED_EVENT = 907;

	static final int CAPTURE_WRONG_THREAD = 908;

	private static final long serialVersionUID = 1L;

	private final int code;

	private final String reason;

	Refusal(int code, String reason) {
		super(reason, null, false, false);
		this.code = code;
		this.reason = reason;
	}

	/** Refuses with {@code INVALID_VALUE} unless the condition holds. */
	static void require(boolean condition, String reason) {
		if (!condition) {
			throw new Refusal(Cuda.ERROR_INVALID_VALUE, reason);
		}
	}

	static <T> T found(@Nullable T value, int code, String reason) {
		if (value == null) {
			throw new Refusal(code, reason);
		}
		return value;
	}

	CudaDriverException from(String call) {
		return new CudaDriverException(call, this.code, codeName() + " (simulated driver: " + this.reason + ")");
	}

	private String codeName() {
		return "CUDA_ERROR_" + switch (this.code) {
			case Cuda.ERROR_INVALID_VALUE -> "INVALID_VALUE";
			case Cuda.ERROR_OUT_OF_MEMORY -> "OUT_OF_MEMORY";
			case Cuda.ERROR_INVALID_DEVICE -> "INVALID_DEVICE";
			case Cuda.ERROR_INVALID_CONTEXT -> "INVALID_CONTEXT";
			case Cuda.ERROR_INVALID_HANDLE -> "INVALID_HANDLE";
			case Cuda.ERROR_ILLEGAL_ADDRESS -> "ILLEGAL_ADDRESS";
			case Cuda.ERROR_NOT_SUPPORTED -> "NOT_SUPPORTED";
			case Cuda.ERROR_ECC_UNCORRECTABLE -> "ECC_UNCORRECTABLE";
			case Cuda.ERROR_NVLINK_UNCORRECTABLE -> "NVLINK_UNCORRECTABLE";
			case INVALID_PTX -> "INVALID_PTX";
			case ILLEGAL_STATE -> "ILLEGAL_STATE";
			case NOT_FOUND -> "NOT_FOUND";
			case CONTEXT_DESTROYED -> "CONTEXT_IS_DESTROYED";
			case NOT_PERMITTED -> "NOT_PERMITTED";
			case CAPTURE_UNSUPPORTED -> "STREAM_CAPTURE_UNSUPPORTED";
			case CAPTURE_INVALIDATED -> "STREAM_CAPTURE_INVALIDATED";
			case CAPTURE_MERGE -> "STREAM_CAPTURE_MERGE";
			case CAPTURE_UNMATCHED -> "STREAM_CAPTURE_UNMATCHED";
			case CAPTURE_UNJOINED -> "STREAM_CAPTURE_UNJOINED";
			case CAPTURE_ISOLATION -> "STREAM_CAPTURE_ISOLATION";
			case CAPTURE_IMPLICIT -> "STREAM_CAPTURE_IMPLICIT";
			case CAPTURED_EVENT -> "CAPTURED_EVENT";
			case CAPTURE_WRONG_THREAD -> "STREAM_CAPTURE_WRONG_THREAD";
			default -> Integer.toString(this.code);
		};
	}

}
