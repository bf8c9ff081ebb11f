package io.cudapool.driver;

import io.cudapool.error.Internal;

/**
 * The values of CUDA's enumerations that cross {@link DriverCalls}.
 *
 * @hidden
 */
@Internal
public final class Cuda {

	public static final long STREAM_DEFAULT = 0;

	public static final long STREAM_LEGACY = 1;

	public static final long STREAM_PER_THREAD = 2;

	public static final int ACCESS_NONE = 0;

	public static final int ACCESS_READ = 1;

	public static final int ACCESS_READ_WRITE = 3;

	public static final int ATTACH_GLOBAL = 1;

	public static final int ATTACH_HOST = 2;

	public static final int ATTACH_SINGLE = 4;

	public static final int CAPTURE_GLOBAL = 0;

	public static final int CAPTURE_THREAD_LOCAL = 1;

	public static final int CAPTURE_RELAXED = 2;

	public static final int POOL_RELEASE_THRESHOLD = 4;

	public static final int POOL_RESERVED_BYTES = 5;

	public static final int POOL_PEAK_RESERVED_BYTES = 6;

	public static final int POOL_USED_BYTES = 7;

	public static final int ERROR_INVALID_VALUE = 1;

	public static final int ERROR_OUT_OF_MEMORY = 2;

	public static final int ERROR_INVALID_DEVICE = 101;

	public static final int ERROR_INVALID_CONTEXT = 201;

	public static final int ERROR_ECC_UNCORRECTABLE = 214;

	public static final int ERROR_NVLINK_UNCORRECTABLE = 220;

	public static final int ERROR_OPERATING_SYSTEM = 304;

	public static final int ERROR_INVALID_HANDLE = 400;

	public static final int ERROR_ILLEGAL_ADDRESS = 700;

	public static final int ERROR_NOT_SUPPORTED = 801;

	private Cuda() {
	}

}
