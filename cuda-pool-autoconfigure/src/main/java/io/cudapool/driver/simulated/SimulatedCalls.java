package io.cudapool.driver.simulated;

import java.nio.ByteBuffer;
import java.util.EnumSet;
import java.util.List;

import io.cudapool.driver.BufferMap;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.Grid;
import io.cudapool.driver.KernelLimits;
import io.cudapool.driver.KernelTwin;
import io.cudapool.driver.ipc.DescriptorSockets;
import io.cudapool.driver.simulated.Allocations.Kind;
import io.cudapool.driver.simulated.Stream.Point;
import org.jspecify.annotations.Nullable;

/**
 * Routes each driver call to its part of the {@link Machine}, behind {@link CallGate}.
 */
final class SimulatedCalls implements DriverCalls {

	private static final int VERSION = 13_000;

	private final Machine machine;

	private final Transfers transfers;

	SimulatedCalls(Machine machine) {
		this.machine = machine;
		this.transfers = new Transfers(machine);
	}

	@Override
	public int version() {
		return VERSION;
	}

	@Override
	public List<DeviceInfo> devices() {
		return this.machine.contexts.devices().stream().map((device) -> device.info).toList();
	}

	@Override
	public boolean runsUnattended() {
		return false;
	}

	@Override
	public boolean canAccessPeer(int device, int peer) {
		return this.machine.contexts.device(device) != this.machine.contexts.device(peer);
	}

	@Override
	public long retainPrimaryContext(int device) {
		return this.machine.contexts.retainPrimary(device);
	}

	@Override
	public void releasePrimaryContext(int device) {
		this.machine.releasePrimaryContext(device);
	}

	@Override
	public boolean isPrimaryContextActive(int device) {
		return this.machine.contexts.primary(device) != null;
	}

	@Override
	public long createContext(int device) {
		return this.machine.contexts.create(device);
	}

	@Override
	public void destroyContext(long context) {
		this.machine.destroyContext(context);
	}

	@Override
	public long currentContext() {
		return this.machine.contexts.currentHandle();
	}

	@Override
	public void setCurrentContext(long context) {
		this.machine.contexts.setCurrent(context);
	}

	@Override
	public int currentDevice() {
		return this.machine.contexts.current().device.id;
	}

	@Override
	public void synchronizeContext() {
		this.machine.synchronizeContext();
	}

	@Override
	public long freeMemory() {
		return this.machine.contexts.current().device.freeBytes();
	}

	@Override
	public long allocate(long bytes) {
		return this.machine.allocate(Kind.DEVICE, bytes).address;
	}

	@Override
	public void free(long address) {
		this.machine.free(address, EnumSet.of(Kind.DEVICE, Kind.MANAGED));
	}

	@Override
	public long allocatePinned(long bytes) {
		return this.machine.allocate(Kind.PINNED, bytes).address;
	}

	@Override
	public void freePinned(long address) {
		this.machine.free(address, EnumSet.of(Kind.PINNED));
	}

	@Override
	public long allocateManaged(long bytes, int attachFlags) {
		Refusal.require(attachFlags == Cuda.ATTACH_GLOBAL || attachFlags == Cuda.ATTACH_HOST,
				"managed memory starts attached globally or to the host");
		Region region = this.machine.allocate(Kind.MANAGED, bytes);
		region.attachment = attachFlags;
		return region.address;
	}

	@Override
	public void prefetch(long address, long bytes, int device, long stream) {
		this.transfers.prefetch(address, bytes, device, stream);
	}

	@Override
	public void attach(long stream, long address, int attachFlags) {
		this.transfers.attach(stream, address, attachFlags);
	}

	@Override
	public ByteBuffer hostWindow(long address, int bytes) {
		return this.machine.allocations.window(address, bytes);
	}

	@Override
	public long reserveAddresses(long bytes, long alignment) {
		return this.machine.virtualMemory.reserve(bytes, alignment);
	}

	@Override
	public void freeAddresses(long address, long bytes) {
		this.machine.virtualMemory.free(address, bytes);
	}

	@Override
	public long createPage(int device, long bytes) {
		return this.machine.virtualMemory.createPage(device, bytes);
	}

	@Override
	public void releasePage(long page) {
		this.machine.virtualMemory.releasePage(page);
	}

	@Override
	public void map(long address, long bytes, long page) {
		this.machine.virtualMemory.map(address, bytes, page);
	}

	@Override
	public void unmap(long address, long bytes) {
		this.machine.virtualMemory.unmap(address, bytes);
	}

	@Override
	public void setAccess(long address, long bytes, int device, int accessFlags) {
		this.machine.virtualMemory.setAccess(address, bytes, device, accessFlags);
	}

	@Override
	public long createPool(int device, boolean shareable) {
		return this.machine.pools.create(device, shareable, null);
	}

	@Override
	public long defaultPool(int device) {
		return this.machine.pools.defaultPool(device);
	}

	@Override
	public void destroyPool(long pool) {
		this.machine.pools.destroy(pool);
	}

	@Override
	public long poolAttribute(long pool, int attribute) {
		return this.machine.pools.attribute(pool, attribute);
	}

	@Override
	public void setPoolAttribute(long pool, int attribute, long value) {
		this.machine.pools.setAttribute(pool, attribute, value);
	}

	@Override
	public void trimPool(long pool, long bytesToKeep) {
		this.machine.captures.checkUnsafeCall();
		this.machine.pools.get(pool).trim(bytesToKeep);
	}

	@Override
	public int poolAccess(long pool, int device) {
		return this.machine.pools.get(pool).access[this.machine.contexts.device(device).id];
	}

	@Override
	public void setPoolAccess(long pool, int device, int accessFlags) {
		this.machine.pools.setAccess(pool, device, accessFlags);
	}

	@Override
	public long allocateFromPool(long pool, long bytes, long stream) {
		return this.machine.pools.allocate(pool, bytes, this.machine.uncaptured(stream));
	}

	@Override
	public void freeAsync(long address, long stream) {
		Stream target = this.machine.uncaptured(stream);
		if (address != 0) {
			this.machine.pools.free(address, target);
		}
	}

	@Override
	public int exportPool(long pool) {
		return this.machine.pools.export(pool);
	}

	@Override
	public long importPool(int descriptor) {
		return this.machine.pools.importPool(descriptor);
	}

	@Override
	public void closeDescriptor(int descriptor) {
		this.machine.pools.closeDescriptor(descriptor);
	}

	@Override
	public DescriptorSockets sockets() {
		return new TokenSockets(this);
	}

	@Override
	public byte[] exportPointer(long address) {
		return this.machine.pools.exportPointer(address);
	}

	@Override
	public long importPointer(long pool, byte[] data) {
		return this.machine.pools.importPointer(pool, data);
	}

	@Override
	public void copy(long target, long source, long bytes, long stream) {
		this.transfers.copy(target, source, bytes, stream);
	}

	@Override
	public void copyToDevice(long target, ByteBuffer source, long stream) {
		this.transfers.copyToDevice(target, source, stream);
	}

	@Override
	public void copyToHost(ByteBuffer target, long source, long stream) {
		this.transfers.copyToHost(target, source, stream);
	}

	@Override
	public void fill(long address, byte value, long bytes, long stream) {
		this.transfers.fill(address, value, bytes, stream);
	}

	@Override
	public long createStream() {
		return this.machine.streams.create(false);
	}

	@Override
	public long createBlockingStream() {
		return this.machine.streams.create(true);
	}

	@Override
	public void destroyStream(long stream) {
		this.machine.streams.destroy(stream);
	}

	@Override
	public long streamId(long stream) {
		return this.machine.streams.forHost(stream).id;
	}

	@Override
	public long streamContext(long stream) {
		return this.machine.streams.get(stream).context.handle;
	}

	@Override
	public boolean isStreamIdle(long stream) {
		return this.machine.scheduler.query(this.machine.streams.forHost(stream).tail());
	}

	@Override
	public void synchronizeStream(long stream) {
		this.machine.synchronize(this.machine.streams.forHost(stream).tail());
	}

	@Override
	public void waitForEvent(long stream, long event) {
		this.machine.streams.waitFor(stream, event);
	}

	@Override
	public long createEvent() {
		return this.machine.streams.createEvent();
	}

	@Override
	public void destroyEvent(long event) {
		this.machine.streams.destroyEvent(event);
	}

	@Override
	public void recordEvent(long event, long stream) {
		this.machine.streams.record(event, stream);
	}

	@Override
	public boolean isEventComplete(long event) {
		Point point = this.machine.streams.recorded(event);
		return point == null || this.machine.scheduler.query(point);
	}

	@Override
	public boolean pursueEvent(long event) {
		Point point = this.machine.streams.recorded(event);
		return point == null || this.machine.scheduler.pursue(point);
	}

	@Override
	public void synchronizeEvent(long event) {
		Point point = this.machine.streams.recorded(event);
		if (point != null) {
			this.machine.synchronize(point);
		}
	}

	@Override
	public boolean isCapturing(long stream) {
		return this.machine.captures.isCapturing(this.machine.streams.get(stream));
	}

	@Override
	public int exchangeCaptureMode(int mode) {
		return this.machine.captures.exchangeMode(mode);
	}

	@Override
	public void beginCapture(long stream, int mode) {
		this.machine.captures.begin(this.machine.streams.get(stream), mode);
	}

	@Override
	public long endCapture(long stream) {
		return this.machine.captures.end(this.machine.streams.get(stream));
	}

	@Override
	public void launchGraph(long graph, long stream) {
		Stream target = this.machine.uncaptured(stream);
		this.machine.captures.graph(graph)
			.forEach((node) -> this.machine.scheduler.submit(target, node.name(), node.action()));
	}

	@Override
	public void destroyGraph(long graph) {
		this.machine.captures.destroyGraph(graph);
	}

	@Override
	public long loadModule(String ptx) {
		return this.machine.kernels.load(this.machine.contexts.current(), ptx);
	}

	@Override
	public void unloadModule(long module) {
		this.machine.contexts.current();
		this.machine.kernels.unload(module);
	}

	@Override
	public long function(long module, String name, @Nullable KernelTwin twin) {
		return this.machine.kernels.find(module, name, twin);
	}

	@Override
	public KernelLimits kernelLimits(long function) {
		this.machine.contexts.current();
		return this.machine.kernels.limits(function);
	}

	@Override
	public void allowSharedMemory(long function, int bytes) {
		this.machine.contexts.current();
		this.machine.kernels.allowSharedMemory(function, bytes);
	}

	@Override
	public void launch(long function, Grid grid, long stream, long[] words, int[] sizes, @Nullable BufferMap buffers) {
		this.machine.contexts.current();
		Stream target = this.machine.streams.forWork(stream);
		Captures.Node node = this.machine.kernels.prepare(function, grid, target, words, sizes, buffers);
		this.machine.streams.submit(target, node.name(), node.action());
	}

}
