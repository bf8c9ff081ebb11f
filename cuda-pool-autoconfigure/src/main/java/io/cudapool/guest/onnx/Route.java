package io.cudapool.guest.onnx;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ThreadLocalRandom;

import ai.onnxruntime.OrtException;
import io.cudapool.DevicePool;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.spill.Group;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.DeviceUnavailableException;
import org.jspecify.annotations.Nullable;

/**
 * The way of one run among a model's copies. A run with tensors on a device goes there.
 * Any other goes to the least loaded usable device, and on to the next if that one
 * refuses it. A run that was under way when its device failed goes no further, since it
 * may be the cause, and would then ruin every device in turn.
 */
final class Route {

	/** The copies that the run may still go to. */
	private final List<ModelCopy> left;

	private ModelCopy copy;

	/** Whether it has begun on that copy, and so must end there. */
	private volatile boolean bound;

	/** When it first queued, on whichever copy. */
	private @Nullable Long start;

	/** For a run whose tensors are all on the host. */
	Route(List<ModelCopy> copies) {
		this(copies, Map.of(), Map.of());
	}

	/**
	 * For a run with these tensors.
	 * @throws IllegalArgumentException if no one copy can reach them all
	 */
	Route(List<ModelCopy> copies, Map<String, ?> inputs, Map<String, ?> outputs) {
		ModelCopy first = copies.get(0);
		ModelCopy only = first.isClosing() ? first : copyUnder(copies, inputs, outputs);
		this.left = new ArrayList<>((only != null) ? List.of(only) : copies);
		// With no usable device, the first explains why.
		this.copy = Objects.requireNonNullElse(leastLoaded(this.left), this.left.get(0));
	}

	private static @Nullable ModelCopy copyUnder(List<ModelCopy> copies, Map<String, ?> inputs,
			Map<String, ?> outputs) {
		ModelCopy found = null;
		String foundBy = "";
		for (Map<String, ?> tensors : List.of(inputs, outputs)) {
			for (Map.Entry<String, ?> entry : tensors.entrySet()) {
				if (entry.getValue() instanceof DeviceTensor tensor) {
					ModelCopy copy = copyIn(copies, tensor.buffer.pool(), entry.getKey());
					if (found != null && found != copy) {
						throw new IllegalArgumentException("The tensor " + Text.quote(foundBy) + " is on device "
								+ found.model.pool.id() + ", and " + Text.quote(entry.getKey()) + " on device "
								+ copy.model.pool.id() + ". A run uses one device: call model.pool() once, and put"
								+ " all its tensors there.");
					}
					found = copy;
					foundBy = entry.getKey();
				}
			}
		}
		return found;
	}

	private static ModelCopy copyIn(List<ModelCopy> copies, DevicePool pool, String tensor) {
		for (ModelCopy copy : copies) {
			if (copy.model.pool == pool) {
				return copy;
			}
		}
		throw new IllegalArgumentException(
				"The tensor " + Text.quote(tensor) + " is not in the model's pools, of the devices "
						+ copies.stream().map((copy) -> copy.model.pool.id()).toList() + ". Use model.pool().");
	}

	private static @Nullable ModelCopy leastLoaded(List<ModelCopy> copies) {
		ModelCopy best = null;
		double least = Double.POSITIVE_INFINITY;
		for (ModelCopy copy : copies) {
			double load = loadOf(copy);
			if (load < least) {
				least = load;
				best = copy;
			}
		}
		return best;
	}

	/**
	 * Counts what a run would come after: the copy's other runs, and the return of
	 * spilled weights. Chance settles ties, so that quiet models do not all use one
	 * device.
	 */
	private static double loadOf(ModelCopy copy) {
		if (!copy.model.device.lifecycle.isUsable()) {
			return Double.POSITIVE_INFINITY;
		}
		Group weights = copy.model.weights;
		return copy.uses() + ((weights != null && weights.isAway()) ? 1 : 0) + ThreadLocalRandom.current().nextDouble();
	}

	/** When the run's one timeout began, which is now if it is on its first copy. */
	long start(long now) {
		if (this.start == null) {
			this.start = now;
		}
		return this.start;
	}

	/** Says that the run has begun on its copy. */
	void bind() {
		this.bound = true;
	}

	/** Where the run is to go now. */
	ModelCopy copy() {
		return this.copy;
	}

	/**
	 * Returns a body that tells this route when it begins. An attempt that fails and does
	 * no harm, as for want of memory, leaves the run as free as one that has not begun.
	 */
	<T> NativeCall<T> watch(Call.Terms terms, NativeCall<T> body) {
		if (this.left.size() == 1) {
			return body;
		}
		ModelContext model = this.copy.model;
		return () -> {
			bind();
			try {
				return body.call();
			}
			catch (OrtException ex) {
				if (terms.repeatable() && model.allocator != null) {
					Log.quietly("Waiting for a model's work", () -> {
						model.lane().stream().timeline.settle();
						this.bound = !model.device.lifecycle.isSound();
					});
				}
				throw ex;
			}
		};
	}

	/** Takes the run from copy to copy, until one does not refuse it. */
	<T> T follow(Step<T> run) throws OrtException {
		while (true) {
			try {
				return run.on(this.copy);
			}
			catch (CudaPoolException ex) {
				if (!divert(ex)) {
					throw ex;
				}
			}
		}
	}

	/** Moves on to another copy, if a failure is a refusal and there is a usable one. */
	boolean divert(Throwable failure) {
		this.left.remove(this.copy);
		ModelCopy next = isRefusal(failure) ? leastLoaded(this.left) : null;
		if (next != null) {
			this.copy = next;
		}
		return next != null;
	}

	private boolean isRefusal(Throwable failure) {
		return !this.bound && (failure instanceof DeviceUnavailableException
				|| (failure instanceof CudaDriverException && this.copy.model.pool.failure().isPresent()));
	}

	/** A run on one copy. */
	interface Step<T> {

		T on(ModelCopy copy) throws OrtException;

	}

}
