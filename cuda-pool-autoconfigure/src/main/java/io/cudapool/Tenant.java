package io.cudapool;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

import io.cudapool.engine.Blocks;
import io.cudapool.engine.Device;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.base.Checks;
import io.cudapool.engine.memory.Leak;
import io.cudapool.engine.memory.Span;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * Hands out buffers against one account: a tenant's, or that of the requests that name
 * none.
 */
final class Tenant implements DeviceAllocator {

	private final DevicePool pool;

	private final Device device;

	private final Blocks blocks;

	/** A name that is removed and added again has a new account. */
	private Account account;

	Tenant(DevicePool pool, Device device, Account account) {
		this.pool = pool;
		this.device = device;
		this.blocks = device.blocks;
		this.account = account;
	}

	@Override
	public DevicePool pool() {
		return this.pool;
	}

	@Override
	public DeviceBuffer allocate(CudaStream stream, long bytes) {
		Account current = account();
		try {
			Block block = this.blocks.takePlain(stream.state, bytes, current);
			return (block != null) ? plain(stream, block, bytes)
					: watched(stream, this.device.allocations.allocate(stream.state, bytes, current));
		}
		catch (CudaPoolException ex) {
			this.device.refusals.countError(current, ex);
			throw ex;
		}
	}

	@Override
	public Optional<DeviceBuffer> tryAllocate(CudaStream stream, long bytes) {
		DeviceBuffer buffer;
		try {
			buffer = allocate(stream, bytes);
		}
		catch (CudaOutOfMemoryException ex) {
			return Optional.empty();
		}
		try {
			return Optional.of(buffer);
		}
		catch (OutOfMemoryError ex) {
			buffer.close();
			throw ex;
		}
	}

	@Override
	public DeviceBuffer acquire(CudaStream stream, long bytes, Duration timeout) {
		Checks.requireNotNegative("acquire-timeout", timeout);
		Account current = account();
		try {
			Block block = this.device.waiting.isOccupied() ? null : this.blocks.takePlain(stream.state, bytes, current);
			return (block != null) ? plain(stream, block, bytes)
					: watched(stream, this.device.scopes.acquire(stream.state, bytes, current, timeout));
		}
		catch (CudaPoolException ex) {
			this.device.refusals.countError(current, ex);
			throw ex;
		}
	}

	@Override
	public CompletableFuture<DeviceBuffer> acquireAsync(CudaStream stream, long bytes, Duration timeout) {
		try {
			Checks.requireNotNegative("acquire-timeout", timeout);
			Throwable origin = this.device.leaks.origin();
			return this.device.allocations.acquireAsync(stream.state, bytes, account(), timeout,
					(span) -> watch(DeviceBuffer.untouched(stream, span), span, origin));
		}
		catch (RuntimeException ex) {
			this.device.refusals.countError(this.account, ex);
			return CompletableFuture.failedFuture(ex);
		}
	}

	SpillGroup newSpillGroup(String name) {
		return new SpillGroup(this.pool, this.device.groups.create(name, account()));
	}

	private Account account() {
		Account current = this.account;
		if (current.isRemoved()) {
			current = this.device.tenants.named(current.name);
			this.account = current;
		}
		return current;
	}

	private DeviceBuffer plain(CudaStream stream, Block block, long bytes) {
		try {
			block.allowFreeByAddress();
			return new DeviceBuffer(stream, block, bytes);
		}
		catch (OutOfMemoryError ex) {
			this.device.releases.takeBack(stream.state, block, block.generation());
			throw ex;
		}
	}

	private DeviceBuffer watched(CudaStream stream, Span span) {
		try {
			return watch(new DeviceBuffer(stream, span), span, null);
		}
		catch (OutOfMemoryError ex) {
			span.takeBack();
			throw ex;
		}
	}

	private DeviceBuffer watch(DeviceBuffer buffer, Span span, @Nullable Throwable origin) {
		this.device.leaks.consider(span, Leak.DEVICE, buffer, null, origin);
		span.block().allowFreeByAddress();
		return buffer;
	}

	@Override
	public String toString() {
		return this.account.toString();
	}

}
