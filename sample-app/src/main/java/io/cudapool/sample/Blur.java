package io.cudapool.sample;

import io.cudapool.CudaKernel;
import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.ScopeSpec;
import io.cudapool.driver.Grid;

import org.springframework.stereotype.Service;

/**
 * A Gaussian blur on the GPU, with pooled memory. The kernels are in {@code blur.cu}.
 */
@Service
public class Blur {

	public static final int MAX_RADIUS = 64;

	/** Four floats, which keep the first pass's result unrounded. */
	public static final int SCRATCH_BYTES_PER_PIXEL = 16;

	private static final CudaKernel ROWS = CudaKernel.fromResource(Blur.class, "blur.ptx", "blurRows")
		.withTwin(BlurTwins::rows);

	private static final CudaKernel COLUMNS = CudaKernel.fromResource(Blur.class, "blur.ptx", "blurColumns")
		.withTwin(BlurTwins::columns);

	private final ScopeSpec scopes;

	public Blur(CudaPools pools) {
		this.scopes = pools.scope().label("blur");
	}

	/** Blurs ARGB pixels, row by row. Waits while the pool is full. */
	public int[] apply(int[] pixels, int width, int height, int radius) {
		long imageBytes = (long) pixels.length * Integer.BYTES;
		long scratchBytes = (long) pixels.length * SCRATCH_BYTES_PER_PIXEL;
		// With its whole need reserved, a request never waits while it holds memory.
		return this.scopes.reserve(imageBytes, scratchBytes, imageBytes).call((scope) -> {
			DeviceBuffer source = scope.upload(pixels);
			// The kernels overwrite every byte of both.
			DeviceBuffer scratch = scope.allocateUninitialized(scratchBytes);
			DeviceBuffer target = scope.allocateUninitialized(imageBytes);
			launch(scope.stream(), source, scratch, target, width, height, radius);
			int[] blurred = new int[pixels.length];
			target.copyTo(blurred);
			return blurred;
		});
	}

	/** Queues both passes. */
	public static void launch(CudaStream stream, DeviceBuffer source, DeviceBuffer scratch, DeviceBuffer target,
			int width, int height, int radius) {
		// Nothing stops a kernel at the end of a buffer, so check first.
		long pixels = (long) width * height;
		if (radius < 1 || radius > MAX_RADIUS || pixels > scratch.sizeBytes() / SCRATCH_BYTES_PER_PIXEL
				|| pixels > Math.min(source.sizeBytes(), target.sizeBytes()) / Integer.BYTES) {
			throw new IllegalArgumentException("The radius must be from 1 to " + MAX_RADIUS
					+ ", and the buffers must hold " + width + " x " + height + " pixels.");
		}
		Grid grid = Grid.covering(width, height);
		stream.launch(ROWS, grid, source, scratch, width, height, radius);
		stream.launch(COLUMNS, grid, scratch, target, width, height, radius);
	}

}
