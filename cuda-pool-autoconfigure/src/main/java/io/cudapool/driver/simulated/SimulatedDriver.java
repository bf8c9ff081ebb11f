package io.cudapool.driver.simulated;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.UUID;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.KernelTwin;
import io.cudapool.driver.MountedLock;
import io.cudapool.driver.simulated.Allocations.Kind;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * A strict model of the CUDA driver, for running and testing without a GPU.
 *
 * <p>
 * Memory is finite and holds real bytes. Queued work runs only when something waits for
 * it or a test steps it, so a missing wait shows every time. A <i>violation</i> is misuse
 * that a GPU would let pass: touching freed, unmapped or forbidden memory, using a
 * destroyed stream or event, or two streams touching the same bytes with no order between
 * them. The call that exposes one throws {@link IllegalStateException}, and
 * {@link #violations()} keeps it. Accesses by the host to pinned and managed memory are
 * not checked.
 *
 * <p>
 * Instances are thread-safe and share nothing. One lock guards all state. Twins run under
 * it, so they must not block; to stall a stream, use {@link #hold}.
 */
public final class SimulatedDriver implements CudaDriver {

	private final ReentrantLock lock = new MountedLock();

	private final Machine machine;

	private final CallGate gate;

	private final DriverCalls calls;

	private SimulatedDriver(List<DeviceInfo> devices) {
		this.machine = new Machine(devices, this.lock.newCondition());
		this.gate = new CallGate(this.lock, new SimulatedCalls(this.machine));
		this.calls = this.gate.proxy();
	}

	/** A driver with one device of 16 GiB. */
	public static SimulatedDriver create() {
		return builder().build();
	}

	public static Builder builder() {
		return new Builder();
	}

	@Override
	public String name() {
		return "simulated";
	}

	/**
	 * The driver's functions.
	 * @hidden
	 */
	@Internal
	@Override
	public DriverCalls calls() {
		return this.calls;
	}

	/**
	 * Runs the oldest piece of queued work that can run, and answers whether there was
	 * one.
	 */
	public boolean step() {
		return get(() -> this.machine.scheduler.step((runnable) -> 0));
	}

	/** Runs up to {@code count} pieces, each from a stream picked at random. */
	public void step(long seed, int count) {
		SplittableRandom random = new SplittableRandom(seed);
		int left = count;
		while (left > 0 && get(() -> this.machine.scheduler.step(random::nextInt))) {
			left--;
		}
	}

	/** Runs all the work that no hold keeps back. As on a GPU, that orders nothing. */
	public void runAll() {
		run(this.machine.scheduler::runAll);
	}

	/** How many copies, fills, prefetches and kernels have yet to run. */
	public int queuedWork() {
		return get(this.machine.scheduler::queuedWork);
	}

	/**
	 * Stalls a stream, as an endless kernel would: its later work does not run, queries
	 * answer that it is busy, and threads that wait for it block until the hold is
	 * closed.
	 * @param stream a stream's handle, or 0 for the legacy stream of the thread's context
	 * or else of the only context
	 */
	public Hold hold(long stream) {
		Stream.Gate held = get(() -> {
			List<Context> live = this.machine.contexts.live();
			boolean implied = (stream == Cuda.STREAM_DEFAULT || stream == Cuda.STREAM_LEGACY)
					&& this.machine.contexts.currentHandle() == 0 && live.size() == 1;
			return this.machine.scheduler.hold(implied ? live.get(0).legacy : this.machine.streams.get(stream));
		});
		return () -> run(() -> this.machine.scheduler.open(held));
	}

	/**
	 * Fails the next call of that name, such as {@code createPage}, with a
	 * {@code CUresult}.
	 * @hidden
	 */
	@Internal
	public void failNext(String call, int code) {
		failNext(call, 0, code);
	}

	/**
	 * Fails a call of that name after letting {@code skip} of them pass. A failed call
	 * has no effect. When two faults name the same turn, the second takes the next one.
	 * @hidden
	 */
	@Internal
	public void failNext(String call, int skip, int code) {
		run(() -> this.gate.failNext(call, skip, code));
	}

	/**
	 * Fails the {@code nth} call from now, counting from 1 and leaving out those that
	 * only get or set the thread's context or capture mode.
	 * @hidden
	 */
	@Internal
	public void failCall(long nth, int code) {
		run(() -> this.gate.failCall(nth, code));
	}

	/**
	 * Withdraws the faults that have yet to fire. A sticky error stays.
	 * @hidden
	 */
	@Internal
	public void clearFaults() {
		run(this.gate::clearFaults);
	}

	/**
	 * Ruins a device for good: its work is dropped, and its calls and waiters get error
	 * 700.
	 */
	public void injectStickyError(int device) {
		injectStickyError(device, Cuda.ERROR_ILLEGAL_ADDRESS);
	}

	/**
	 * Ruins a device with a given {@code CUresult}, such as 214. For an error that leaves
	 * the device sound, use {@link #failNext}.
	 * @hidden
	 */
	@Internal
	public void injectStickyError(int device, int code) {
		if (code < 1) {
			throw new IllegalArgumentException("A fault needs a positive error code, not " + code + ".");
		}
		run(() -> {
			device(device).failure = code;
			this.machine.scheduler.abandon(device(device));
		});
	}

	/**
	 * Caps the addresses that may be reserved at once, as {@code ulimit -v} does.
	 * @hidden
	 */
	@Internal
	public void limitAddressSpace(long bytes) {
		if (bytes < 0) {
			throw new IllegalArgumentException("An address space has at least 0 bytes, not " + bytes + ".");
		}
		run(() -> this.machine.virtualMemory.addressLimit = bytes);
	}

	/** Sets how much of a device's memory another process holds. */
	public void occupy(int device, long bytes) {
		run(() -> {
			Device target = device(device);
			if (bytes < 0 || bytes > target.info.totalBytes()) {
				throw new IllegalArgumentException("Another process can hold from 0 to " + target.info.totalBytes()
						+ " bytes of device " + device + ", not " + bytes + ".");
			}
			target.occupiedBytes = bytes;
		});
	}

	/**
	 * Makes later launches of the kernels with that name run this twin, not their own.
	 */
	public void registerTwin(String kernelName, KernelTwin twin) {
		Objects.requireNonNull(kernelName, "kernelName");
		Objects.requireNonNull(twin, "twin");
		run(() -> this.machine.kernels.register(kernelName, twin));
	}

	/** All the driver calls so far, failed ones included. */
	public long callCount() {
		return get(() -> this.gate.count());
	}

	/**
	 * The calls of one name so far.
	 * @hidden
	 */
	@Internal
	public long callCount(String call) {
		return get(() -> this.gate.count(call));
	}

	/**
	 * The device's memory in plain allocations, pages and pools, without what is
	 * occupied.
	 */
	public long allocatedBytes(int device) {
		return get(() -> device(device).allocatedBytes);
	}

	public long pinnedBytes() {
		return get(() -> this.machine.allocations.bytes(Kind.PINNED));
	}

	public long managedBytes() {
		return get(() -> this.machine.allocations.bytes(Kind.MANAGED));
	}

	public int liveEvents() {
		return get(this.machine.streams::liveEvents);
	}

	/** The streams created and not yet destroyed. Default streams do not count. */
	public int liveStreams() {
		return get(this.machine.streams::liveStreams);
	}

	public boolean hasContext(int device) {
		return get(() -> {
			Device target = device(device);
			return this.machine.contexts.live().stream().anyMatch((context) -> context.device == target);
		});
	}

	public boolean everHadContext(int device) {
		return get(() -> device(device).everHadContext);
	}

	/** The first thousand violations, oldest first. */
	public List<String> violations() {
		return get(this.machine.violations::list);
	}

	private Device device(int id) {
		List<Device> devices = this.machine.contexts.devices();
		if (id < 0 || id >= devices.size()) {
			throw new IllegalArgumentException(
					"There is no simulated device " + id + ". Use 0 to " + (devices.size() - 1) + ".");
		}
		return devices.get(id);
	}

	private void run(Runnable action) {
		get(() -> {
			action.run();
			return true;
		});
	}

	private <T> T get(Supplier<T> action) {
		this.lock.lock();
		try {
			return action.get();
		}
		catch (Refusal refusal) {
			throw refusal.from("SimulatedDriver");
		}
		finally {
			this.lock.unlock();
		}
	}

	/** A stall of one stream. */
	public interface Hold extends AutoCloseable {

		/** Lets the stream go on. Closing again does nothing. */
		@Override
		void close();

	}

	/** Describes the machine. Its devices are all alike, and all peers of each other. */
	public static final class Builder {

		private @Nullable Integer devices;

		private long memory = 16L << 30;

		private boolean virtualMemory = true;

		private boolean pools = true;

		private boolean concurrentManagedAccess = true;

		private List<String> uuids = List.of();

		private Builder() {
		}

		/** The number of devices. By default one, or one for each UUID. */
		public Builder devices(int count) {
			if (count < 1) {
				throw new IllegalArgumentException("A simulated driver needs at least 1 device, not " + count + ".");
			}
			this.devices = count;
			return this;
		}

		/** The memory of each device; 16 GiB by default. */
		public Builder memory(long bytes) {
			if (bytes < 1) {
				throw new IllegalArgumentException("A simulated device needs at least 1 byte, not " + bytes + ".");
			}
			this.memory = bytes;
			return this;
		}

		/** Whether the devices can map pages, as they can by default. */
		public Builder virtualMemory(boolean supported) {
			this.virtualMemory = supported;
			return this;
		}

		/** Whether the devices have stream-ordered pools, as they do by default. */
		public Builder pools(boolean supported) {
			this.pools = supported;
			return this;
		}

		/**
		 * Whether the host may touch managed memory while kernels run, as it may by
		 * default.
		 */
		public Builder concurrentManagedAccess(boolean supported) {
			this.concurrentManagedAccess = supported;
			return this;
		}

		/** The UUIDs of the first devices. The others get ones that never change. */
		public Builder uuids(String... uuids) {
			List<String> given = List.of(uuids);
			if (!given.stream().allMatch((uuid) -> uuid.matches("(GPU|MIG)-.+"))
					|| Set.copyOf(given).size() < given.size()) {
				throw new IllegalArgumentException(
						"UUIDs must differ and start with GPU- or MIG-, but are " + given + ".");
			}
			this.uuids = given;
			return this;
		}

		public SimulatedDriver build() {
			int count = (this.devices != null) ? this.devices : Math.max(1, this.uuids.size());
			if (this.uuids.size() > count) {
				throw new IllegalArgumentException("There are " + this.uuids.size() + " UUIDs for " + count
						+ " devices. Give at most one for each device.");
			}
			List<DeviceInfo> infos = new ArrayList<>();
			for (int id = 0; id < count; id++) {
				String uuid = (id < this.uuids.size()) ? this.uuids.get(id) : "GPU-" + new UUID(0x51a1_a7edL << 32, id);
				infos.add(new DeviceInfo.Values(id, "Simulated GPU", uuid, this.memory, "9.0",
						this.virtualMemory ? Device.GRANULARITY : 0, this.pools, true, this.concurrentManagedAccess));
			}
			return new SimulatedDriver(infos);
		}

	}

}
