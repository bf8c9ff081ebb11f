package io.cudapool.guest.onnx;

import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.function.Consumer;

import ai.onnxruntime.OrtException;
import io.cudapool.driver.VirtualThreads;
import io.cudapool.engine.admission.Grant;
import io.cudapool.engine.admission.Lanes;
import io.cudapool.engine.base.Log;
import io.cudapool.guest.replay.Run;
import org.jspecify.annotations.Nullable;

/**
 * The part of a {@link Call} that concerns replays: which lane it queues for, which
 * thread replays it, and the capture that may follow it if it is ordinary.
 *
 * @param <T> the call's result
 */
final class Replaying<T> {

	private final ReplayedModel model;

	private final @Nullable Feed<T> feed;

	private final Run run;

	/**
	 * Gives the grant to a caller that waits, which spares a hand-over. Once it has null,
	 * a thread of the model's makes the replay.
	 */
	private final CompletableFuture<@Nullable Grant> callersTurn = new CompletableFuture<>();

	/** Takes no lock. A run with no feed leaves its outputs on the device. */
	Replaying(ReplayedModel model, @Nullable Feed<T> feed) {
		this.model = model;
		this.feed = feed;
		this.run = (feed != null) ? feed.begin(model)
				: model.replays.ordinary("A run leaves its outputs on the device.");
	}

	/**
	 * The lane of its graph, or null if it is to be ordinary.
	 * @param byCaller whether its caller waits, and may take the pool's locks
	 */
	@Nullable Lanes route(boolean byCaller) {
		Lanes lane = this.run.route();
		// Pinned runs may have every carrier, and wait for the lane that this one is
		// given.
		if (lane == null || !byCaller || VirtualThreads.staysMounted()) {
			this.callersTurn.complete(null);
		}
		return lane;
	}

	/** Has the caller wait for its lane, and then replay, if that falls to it. */
	void awaitTurn(Consumer<Grant> replay) throws InterruptedException, ExecutionException {
		try {
			this.callersTurn.get();
		}
		finally {
			Grant grant = this.callersTurn.complete(null) ? null : this.callersTurn.join();
			if (grant != null) {
				replay.accept(grant);
			}
		}
	}

	/** Has some thread make the replay, which must call {@link #replay}. */
	void dispatch(Grant grant, Consumer<Grant> replay) {
		if (!this.callersTurn.complete(grant)) {
			this.model.threads.execute(() -> replay.accept(grant));
		}
	}

	/**
	 * Returns null if it is to be ordinary after all. It must {@link #leave} in any case.
	 */
	@Nullable T replay() {
		try {
			Feed<T> tensors = Objects.requireNonNull(this.feed);
			tensors.check();
			return this.run.replay(tensors::resultOf);
		}
		finally {
			if (this.callersTurn.join() == null) {
				this.model.threads.finishing();
			}
		}
	}

	/** Says that it no longer wants its graph's lane. */
	void leave() {
		this.run.leave();
		this.callersTurn.complete(null);
	}

	/** Makes an attempt at an ordinary run, and captures that if it is due. */
	T ordinary(Attempt attempt, NativeCall<T> call) throws OrtException {
		this.run.enter();
		try {
			long begun = System.nanoTime();
			T value = call.call();
			long nanos = System.nanoTime() - begun;
			Log.quietly("Capturing a run", () -> attempt.model.device.lifecycle.context.bound(() -> {
				this.run.ended(() -> Objects.requireNonNull(this.feed).valuesIn(value), attempt.onlyStream(),
						attempt.peak, nanos);
				return true;
			}));
			return value;
		}
		finally {
			this.run.exit();
		}
	}

}
