package io.cudapool.tools;

import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.PrintStream;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

import io.cudapool.MemorySize;

/**
 * Says what is going on, at most once a second. A short run says nothing.
 */
final class Progress {

	private final PrintStream err;

	private final LongSupplier nanos;

	private long last;

	Progress(PrintStream err, LongSupplier nanos) {
		this.err = err;
		this.nanos = nanos;
		this.last = nanos.getAsLong();
	}

	void report(String activity) {
		long now = this.nanos.getAsLong();
		if (now - this.last >= TimeUnit.SECONDS.toNanos(1)) {
			this.last = now;
			this.err.println(activity + "...");
		}
	}

	/**
	 * Reports on the reading of a file.
	 * @param length 0 if it is not known
	 */
	InputStream watch(InputStream file, long length) {
		String total = (length > 0) ? " of " + MemorySize.format(length) : "";
		return new FilterInputStream(file) {

			private long done;

			@Override
			public int read(byte[] bytes, int offset, int most) throws IOException {
				int count = super.read(bytes, offset, most);
				this.done += Math.max(0, count);
				report("Reading: " + MemorySize.format(this.done) + total);
				return count;
			}

		};
	}

}
