package io.cudapool.engine.base;

import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.Stream;

import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * The failed requests for one kind of memory, by cause. Counting takes no lock.
 * <p>
 * A refusal is counted where it is made. An error can arise anywhere, and the pool
 * recovers from some, so it is counted where it leaves a request. Requests nest, as an
 * allocation does in a scope, so an exception remembers that it has been counted.
 */
@Internal
public final class Failures {

	/** How far down a chain of causes to look, since a chain may be a loop. */
	private static final int MOST_WRAPPERS = 16;

	public final Cause unknownTenant = new Cause("unknown-tenant");

	public final Cause modelError = new Cause("model-error");

	private final Cause driverError = new Cause("driver-error");

	private final Cause deviceFailed = new Cause("device-failed");

	private final Cause draining = new Cause("draining");

	/** In the order of {@link Reason}. */
	private final List<Cause> shortages = Arrays.stream(Reason.values())
		.map((reason) -> new Cause(reason.name().toLowerCase(Locale.ROOT).replace('_', '-')))
		.toList();

	public List<Cause> causes() {
		return Stream
			.concat(Stream.of(this.driverError, this.deviceFailed, this.draining, this.unknownTenant, this.modelError),
					this.shortages.stream())
			.toList();
	}

	public long total() {
		return causes().stream().mapToLong(Cause::count).sum();
	}

	/** Counts a failure, unless that has been done. Returns whether it did. */
	public boolean count(CudaPoolException failure) {
		boolean first = failure.markCounted();
		if (first) {
			causeOf(failure).add(failure);
		}
		return first;
	}

	private Cause causeOf(CudaPoolException failure) {
		if (failure instanceof CudaOutOfMemoryException shortage) {
			return this.shortages.get(List.of(Reason.values()).indexOf(shortage.reason()));
		}
		if (failure instanceof DeviceUnavailableException) {
			return (failure.getCause() != null) ? this.deviceFailed : this.draining;
		}
		return this.driverError;
	}

	/** The device's error that users' code threw on, perhaps wrapped; or null. */
	public static @Nullable CudaPoolException errorIn(@Nullable Throwable failure) {
		Throwable next = failure;
		for (int depth = 0; depth < MOST_WRAPPERS && next != null && !(next instanceof CudaPoolException); depth++) {
			next = next.getCause();
		}
		return (next instanceof CudaDriverException || next instanceof DeviceUnavailableException)
				? (CudaPoolException) next : null;
	}

	/** The failures of one cause. */
	public static final class Cause {

		/** As the endpoint and the meters spell it. */
		public final String name;

		private final LongAdder count = new LongAdder();

		private volatile String latestMessage = "";

		private Cause(String name) {
			this.name = name;
		}

		public void add(Throwable failure) {
			this.latestMessage = String.valueOf(failure.getMessage());
			this.count.increment();
		}

		public long count() {
			return this.count.sum();
		}

		public String latestMessage() {
			return this.latestMessage;
		}

	}

}
