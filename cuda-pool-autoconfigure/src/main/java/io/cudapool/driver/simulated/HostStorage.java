package io.cudapool.driver.simulated;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

import io.cudapool.driver.simulated.Ranges.Range;
import org.jspecify.annotations.Nullable;

/**
 * Pinned or managed bytes. A range stays sparse until a window first <i>exposes</i> it;
 * from then on it lives in native memory, which for a large allocation is a mapping of a
 * sparse, deleted file. Only the garbage collector unmaps that, so a stale window is
 * harmless.
 */
final class HostStorage extends Storage {

	private static final int MAX_DIRECT_BYTES = 64 * 1024;

	/** Poisoning all of a huge window would give the sparse file its full size. */
	private static final long MAX_POISON_BYTES = 16L << 20;

	/** Views begin this far apart and overlap, so most windows lie within one. */
	private static final int STRIDE = 1 << 30;

	private final long size;

	private final Ranges<Boolean> exposed = new Ranges<>();

	private final List<ByteBuffer> views = new ArrayList<>();

	private @Nullable FileChannel file;

	HostStorage(long size) {
		this.size = size;
	}

	ByteBuffer window(long offset, int bytes) {
		ByteBuffer window = view(offset, bytes);
		for (Range<Boolean> range : this.exposed.slice(offset, offset + bytes)) {
			if (range.value() == null) {
				expose(range.start(), range.end());
			}
		}
		return window.order(ByteOrder.nativeOrder());
	}

	private void expose(long start, long end) {
		for (Range<Placed> range : this.written.slice(start, end)) {
			Run run = contents(range);
			if (!run.isZeros()) {
				store(range.start(),
						(range.value() != null) ? run : run.slice(0, Math.min(run.length, MAX_POISON_BYTES)));
			}
		}
		this.written.remove(start, end);
		this.exposed.put(start, end, true);
	}

	@Override
	void read(long offset, long bytes, List<Run> into) {
		for (Range<Boolean> range : this.exposed.slice(offset, offset + bytes)) {
			if (range.value() == null) {
				super.read(range.start(), range.length(), into);
				continue;
			}
			for (long at = range.start(); at < range.end(); at += STRIDE) {
				into.addAll(Run.copyOf(view(at, (int) Math.min(STRIDE, range.end() - at))));
			}
		}
	}

	@Override
	void write(long offset, Run run) {
		for (Range<Boolean> range : this.exposed.slice(offset, offset + run.length)) {
			Run part = run.slice(range.start() - offset, range.length());
			if (range.value() == null) {
				super.write(range.start(), part);
			}
			else {
				store(range.start(), part);
			}
		}
	}

	private void store(long offset, Run run) {
		for (long done = 0; done < run.length; done += STRIDE) {
			int bytes = (int) Math.min(STRIDE, run.length - done);
			run.slice(done, bytes).putInto(view(offset + done, bytes));
		}
	}

	private ByteBuffer view(long offset, int bytes) {
		// A pending interrupt would close the channel, and the real driver ignores it.
		boolean interrupted = Thread.interrupted();
		try {
			while (this.views.isEmpty()) {
				interrupted |= !createViews();
			}
			ByteBuffer view = this.views.get((int) (offset / STRIDE));
			int start = (int) (offset % STRIDE);
			return (bytes <= view.capacity() - start) ? view.slice(start, bytes)
					: Objects.requireNonNull(this.file).map(FileChannel.MapMode.READ_WRITE, offset, bytes);
		}
		catch (IOException ex) {
			throw new UncheckedIOException("The simulated driver keeps host memory in a temporary file and could not"
					+ " map it. Point java.io.tmpdir at a writable directory.", ex);
		}
		finally {
			if (interrupted) {
				Thread.currentThread().interrupt();
			}
		}
	}

	/** Answers false, with the interrupt cleared, when one cut the attempt short. */
	private boolean createViews() throws IOException {
		if (this.size <= MAX_DIRECT_BYTES) {
			this.views.add(ByteBuffer.allocateDirect((int) this.size));
			return true;
		}
		FileChannel channel = FileChannel.open(Files.createTempFile("cuda-pool-simulated", null),
				StandardOpenOption.READ, StandardOpenOption.WRITE, StandardOpenOption.DELETE_ON_CLOSE);
		try {
			List<ByteBuffer> mapped = new ArrayList<>();
			for (long at = 0; at < this.size; at += STRIDE) {
				mapped
					.add(channel.map(FileChannel.MapMode.READ_WRITE, at, Math.min(Integer.MAX_VALUE, this.size - at)));
			}
			this.views.addAll(mapped);
			this.file = (this.size > Integer.MAX_VALUE) ? channel : null;
			return true;
		}
		catch (ClosedByInterruptException ex) {
			return !Thread.interrupted();
		}
		finally {
			if (this.file == null) {
				channel.close();
			}
		}
	}

	void release() {
		try {
			if (this.file != null) {
				this.file.close();
			}
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

}
