package io.cudapool.engine.stream;

import java.lang.ref.Reference;
import java.lang.ref.WeakReference;

import io.cudapool.driver.BufferMap;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.Grid;
import io.cudapool.driver.KernelLimits;
import io.cudapool.engine.stream.LaunchBounds.Threads;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * A kernel in one context. Its module stays loaded while this is reachable.
 */
@Internal
public final class LoadedKernel {

	/** Weak, since a kernel in a static field outlives its pools. */
	private final WeakReference<Modules> owner;

	private final Modules.Retainer claim;

	private final KernelSignature signature;

	private final long function;

	private final KernelLimits limits;

	/** The dynamic shared memory that the driver allows it so far. */
	private volatile int sharedBytes;

	LoadedKernel(Modules owner, Modules.Retainer claim, KernelSignature signature, long function, KernelLimits limits) {
		this.owner = new WeakReference<>(owner);
		this.claim = claim;
		this.signature = signature;
		this.function = function;
		this.limits = limits;
		this.sharedBytes = limits.usualSharedBytes();
	}

	boolean isIn(Modules modules) {
		return this.owner.refersTo(modules);
	}

	boolean isStale() {
		Modules modules = this.owner.get();
		return modules == null || modules.isClosed();
	}

	/** Whether the driver wants a {@link BufferMap} with each launch. */
	public boolean checksBuffers() {
		return this.limits.checksBuffers();
	}

	/**
	 * Readies the kernel for a launch on a stream that the caller has entered.
	 * @throws CudaDriverException for a grid that the driver would refuse, with the code
	 * that it would give and the cause that it would not
	 */
	public void prepare(Grid grid, DeviceStream stream) {
		String objection = this.signature.bounds.objectionTo(grid);
		objection = (objection != null) ? objection : deviceObjectionTo(grid);
		if (objection != null) {
			throw new CudaDriverException("cuLaunchKernel", Cuda.ERROR_INVALID_VALUE,
					"CUDA_ERROR_INVALID_VALUE (kernel " + this.signature.name + " cannot have this grid: " + objection
							+ ")");
		}
		if (grid.sharedBytes() > this.sharedBytes) {
			// All at once, so that no thread lowers what another relies on.
			stream.device.context
				.run((driver) -> driver.allowSharedMemory(this.function, this.limits.mostSharedBytes()));
			this.sharedBytes = this.limits.mostSharedBytes();
		}
		Capture capture = stream.captureInProgress();
		if (capture != null) {
			capture.keepLoaded(this.claim);
		}
	}

	private @Nullable String deviceObjectionTo(Grid grid) {
		if (Threads.of(grid).count() > this.limits.threads()) {
			return "the device allows it " + this.limits.threads() + " threads in a block"
					+ ((this.limits.threads() < KernelLimits.THREADS) ? ", given the registers that it needs" : "")
					+ ", not " + Threads.of(grid);
		}
		if (grid.threadsZ() > KernelLimits.THREADS_Z) {
			return "the device allows " + KernelLimits.THREADS_Z + " threads in z, not " + grid.threadsZ();
		}
		if (Math.max(grid.blocksY(), grid.blocksZ()) > KernelLimits.BLOCKS_YZ) {
			return "the device allows " + KernelLimits.BLOCKS_YZ + " blocks in y and in z, not " + grid.blocksY()
					+ " and " + grid.blocksZ();
		}
		if (grid.sharedBytes() > this.limits.mostSharedBytes()) {
			return "the device allows it " + this.limits.mostSharedBytes() + " bytes of dynamic shared memory, not "
					+ grid.sharedBytes();
		}
		return null;
	}

	public void launch(DriverCalls driver, Grid grid, long stream, long[] words, @Nullable BufferMap buffers) {
		try {
			driver.launch(this.function, grid, stream, words, this.signature.sizes, buffers);
		}
		finally {
			Reference.reachabilityFence(this.claim);
		}
	}

}
