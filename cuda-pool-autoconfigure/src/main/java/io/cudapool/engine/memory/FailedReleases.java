package io.cudapool.engine.memory;

import java.util.Objects;
import java.util.function.BiConsumer;

import io.cudapool.driver.DriverCalls;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block;
import io.cudapool.heap.BlockQueue;

/**
 * The closed blocks whose release failed, in the driver or on a full Java heap. They are
 * kept from reuse until a {@link #retry} succeeds.
 */
@Internal
public final class FailedReleases {

	/** Those that are {@link Block#unrecorded}. */
	final BlockQueue unrecorded = new BlockQueue();

	/** Those that could not be disposed of. */
	final BlockQueue undisposed = new BlockQueue();

	private final BiConsumer<DeviceStream, Block> disposal;

	FailedReleases(BiConsumer<DeviceStream, Block> disposal) {
		this.disposal = disposal;
	}

	/** Tries each release again. It may wait for the GPU. */
	public void retry() {
		for (int left = this.unrecorded.size(); left > 0; left--) {
			Block block = Objects.requireNonNull(this.unrecorded.poll());
			try {
				Releases.borrowedUsers(DeviceStream.of(block), block).forEach(FailedReleases::outlastWork);
			}
			catch (RuntimeException | Error ex) {
				this.unrecorded.add(block);
				throw ex;
			}
			block.unrecorded = false;
			this.disposal.accept(DeviceStream.of(block), block);
		}
		for (int left = this.undisposed.size(); left > 0; left--) {
			Block block = Objects.requireNonNull(this.undisposed.poll());
			this.disposal.accept(DeviceStream.of(block), block);
		}
	}

	/**
	 * The handle may be dead by now, so only an idle context proves that the work ended.
	 */
	private static void outlastWork(DeviceStream user) {
		user.device.unlessBroken(() -> user.device.context.run(DriverCalls::synchronizeContext));
	}

}
