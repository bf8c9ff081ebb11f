package io.cudapool.driver.simulated;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;

import io.cudapool.driver.BufferMap;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.Grid;
import io.cudapool.driver.KernelTwin;
import io.cudapool.driver.simulated.AddressSpace.Engine;
import org.jspecify.annotations.Nullable;

/** What a twin sees during one run. */
final class TwinLaunch implements KernelTwin.Launch {

	private final AddressSpace space;

	private final Work work;

	private final Grid grid;

	private final long[] words;

	private final int[] sizes;

	private final @Nullable BufferChecks checks;

	TwinLaunch(AddressSpace space, Work work, Grid grid, long[] words, int[] sizes, @Nullable BufferMap buffers) {
		this.space = space;
		this.work = work;
		this.grid = grid;
		this.words = words;
		this.sizes = sizes;
		this.checks = (buffers != null) ? new BufferChecks(buffers, words) : null;
	}

	@Override
	public Grid grid() {
		return this.grid;
	}

	@Override
	public long longArgument(int index) {
		return this.words[firstWord(index)];
	}

	@Override
	public ByteBuffer bytesArgument(int index) {
		int first = firstWord(index);
		int count = DriverCalls.wordsFor(this.sizes[index]);
		ByteBuffer bytes = ByteBuffer.allocate(count * Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
		bytes.asLongBuffer().put(this.words, first, count);
		return bytes.slice(0, this.sizes[index]).order(ByteOrder.LITTLE_ENDIAN);
	}

	private int firstWord(int index) {
		if (index < 0 || index >= this.sizes.length) {
			throw new IndexOutOfBoundsException("The twin of " + this.work.stamp().name + " asked for argument " + index
					+ ", but the launch passed " + this.sizes.length + ".");
		}
		int first = 0;
		for (int i = 0; i < index; i++) {
			first += DriverCalls.wordsFor(this.sizes[i]);
		}
		return first;
	}

	@Override
	public ByteBuffer read(long address, int bytes) {
		check(address, bytes, false);
		List<Run> runs = this.space.read(this.work, Engine.KERNEL, address, bytes);
		ByteBuffer copy = ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN);
		runs.forEach((run) -> run.putInto(copy));
		copy.flip();
		if (this.checks != null) {
			this.checks.noteRead(address, copy);
		}
		return copy;
	}

	@Override
	public void write(long address, ByteBuffer bytes) {
		check(address, bytes.remaining(), true);
		this.space.write(this.work, Engine.KERNEL, address, Run.copyOf(bytes));
	}

	private void check(long address, int bytes, boolean write) {
		String fault = (this.checks != null) ? this.checks.fault(address, bytes, write) : null;
		if (fault != null) {
			throw this.space.violation(this.work, write, address, bytes, fault);
		}
	}

}
