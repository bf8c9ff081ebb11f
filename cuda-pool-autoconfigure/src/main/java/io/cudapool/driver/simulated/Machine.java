package io.cudapool.driver.simulated;

import java.util.List;
import java.util.Set;
import java.util.concurrent.locks.Condition;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.simulated.Allocations.Kind;
import io.cudapool.driver.simulated.Stream.Point;

/** The parts of one simulated machine, and the operations that span several of them. */
final class Machine {

	final Violations violations = new Violations();

	final Captures captures = new Captures();

	final Contexts contexts;

	final Scheduler scheduler;

	final Streams streams;

	final AddressSpace space;

	final Allocations allocations;

	final VirtualMemory virtualMemory;

	final Pools pools;

	final Kernels kernels;

	Machine(List<DeviceInfo> devices, Condition gateOpened) {
		this.contexts = new Contexts(devices);
		this.scheduler = new Scheduler(gateOpened);
		this.streams = new Streams(this.contexts, this.scheduler, this.captures, this.violations);
		this.space = new AddressSpace(this.scheduler, this.violations);
		this.allocations = new Allocations(this.contexts, this.scheduler, this.space);
		this.virtualMemory = new VirtualMemory(this.contexts, this.scheduler, this.space);
		this.pools = new Pools(this.contexts, this.scheduler, this.space, this.violations);
		this.kernels = new Kernels(this.space);
	}

	void synchronize(Point point) {
		this.streams.await(point);
		this.pools.afterSynchronization();
	}

	void synchronizeContext() {
		Context context = this.contexts.current();
		this.captures.forbidIn(context);
		this.scheduler.awaitAll((other) -> other == context);
		context.device.checkHealthy();
		this.pools.afterSynchronization();
	}

	void releasePrimaryContext(int device) {
		Context context = Refusal.found(this.contexts.primary(device), Cuda.ERROR_INVALID_CONTEXT,
				"the primary context is not retained");
		if (context.retained == 1) {
			// Another thread may retain the context while this one waits.
			this.scheduler.awaitAll((other) -> other == context);
		}
		if (--context.retained == 0) {
			discard(context);
		}
	}

	void destroyContext(long handle) {
		Context context = this.contexts.created(handle);
		this.scheduler.awaitAll((other) -> other == context);
		discard(context);
		if (this.contexts.currentHandle() == handle) {
			this.contexts.setCurrent(0);
		}
	}

	/** Pages and pools outlive a context; all else goes with it. */
	private void discard(Context context) {
		this.contexts.remove(context);
		this.streams.contextDestroyed(context);
		this.allocations.contextDestroyed(context);
		this.kernels.contextDestroyed(context);
		this.pools.afterSynchronization();
	}

	Region allocate(Kind kind, long bytes) {
		this.captures.checkUnsafeCall();
		return this.allocations.allocate(kind, bytes);
	}

	void free(long address, Set<Kind> kinds) {
		this.contexts.current();
		this.captures.checkUnsafeCall();
		if (kinds.contains(Kind.DEVICE) && this.pools.owns(address)) {
			this.pools.free(address, null);
		}
		else if (address != 0) {
			this.allocations.free(address, kinds);
		}
	}

	/** A stream for a call that the model cannot put into a graph. */
	Stream uncaptured(long handle) {
		Stream stream = this.streams.forWork(handle);
		this.captures.forbid(stream, Refusal.CAPTURE_UNSUPPORTED, "only copies, fills and kernels can be captured");
		return stream;
	}

}
