package io.cudapool.guest.onnx;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongConsumer;
import java.util.function.LongSupplier;

import io.cudapool.engine.Scope;
import io.cudapool.engine.admission.Request;
import io.cudapool.engine.memory.Span;
import io.cudapool.heap.Block;
import org.jspecify.annotations.Nullable;

/**
 * One attempt at a load or a run: what ONNX Runtime allocates during it comes from its
 * scope. Only the thread that makes the call allocates, but any thread may free, even
 * after the attempt.
 */
class Work {

	final Scope scope;

	/** Why an allocation failed, since ONNX Runtime passes on only a message. */
	@Nullable Throwable failure;

	/** The most that it has held, or asked to hold. */
	long peak;

	/** Told each new peak, before the memory is asked for. */
	private final LongConsumer onPeak;

	private final LongSupplier nanosLeft;

	private final AtomicLong held = new AtomicLong();

	Work(Scope scope, LongConsumer onPeak, LongSupplier nanosLeft) {
		this.scope = scope;
		this.onPeak = onPeak;
		this.nanosLeft = nanosLeft;
	}

	final Span take(long bytes) {
		long wanted = this.held.get() + sizeOf(bytes);
		if (wanted > this.peak) {
			this.peak = wanted;
			this.onPeak.accept(wanted);
		}
		return allocate(bytes);
	}

	Span allocate(long bytes) {
		Span span = this.scope.takePlain(bytes);
		return (span != null) ? span : this.scope.acquire(bytes, Duration.ofNanos(this.nanosLeft.getAsLong()));
	}

	/** Called before ONNX Runtime gets a piece. */
	void received(Piece piece) {
		this.held.addAndGet(sizeOf(piece.span().size()));
	}

	/** Called when ONNX Runtime has freed a piece. */
	void returned(Piece piece) {
		this.held.addAndGet(-sizeOf(piece.span().size()));
	}

	/** Called when the call into ONNX Runtime has returned. */
	void end() {
	}

	private static long sizeOf(long bytes) {
		return Block.alignUp(Math.min(bytes, Request.LARGEST), Block.ALIGNMENT);
	}

}
