package io.cudapool.guest.onnx;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;

import ai.onnxruntime.OrtException;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.engine.Device;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.spill.Group;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.DeviceUnavailableException;
import org.jspecify.annotations.Nullable;

/**
 * The way of one run among the copies of a model that has several. A run with tensors on
 * a device goes there. Any other goes to the least loaded usable device, and on to the
 * next if that one refuses it. A run that was under way when its device failed goes no
 * further, since it may be the cause, and would then ruin every device in turn.
 */
final class Route {

	/** The copies that the run may still go to. */
	private final List<ModelCopy> left;

	private ModelCopy copy;

	/** The terms on which it has begun on that copy, if it has. */
	private volatile Call.@Nullable Terms begun;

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
				"The tensor " + Text.quote(tensor) + " is in none of the model's pools, of the devices "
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
	 * Counts what a run would come after: the copy's other runs, the requests that wait
	 * on the device, and the return of spilled weights. The share of the pool that is in
	 * use settles ties.
	 */
	private static double loadOf(ModelCopy copy) {
		Device device = Internals.engine(copy.model.pool);
		if (!device.lifecycle.isUsable()) {
			return Double.POSITIVE_INFINITY;
		}
		Group weights = copy.model.weights;
		return copy.uses() + device.waiters.count() + ((weights != null && weights.isAway()) ? 1 : 0)
				+ (double) device.heap.used() / Math.max(1, device.heap.capacity());
	}

	/** Where the run is to go now. */
	ModelCopy copy() {
		return this.copy;
	}

	/** Returns a body that tells this route when it begins. */
	<T> NativeCall<T> watch(Call.Terms terms, NativeCall<T> body) {
		return () -> {
			this.begun = terms;
			return body.call();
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
			this.begun = null;
		}
		return next != null;
	}

	private boolean isRefusal(Throwable failure) {
		boolean failed = this.copy.model.pool.failure().isPresent();
		Call.Terms terms = this.begun;
		if (terms == null) {
			return failure instanceof DeviceUnavailableException || (failed && failure instanceof CudaDriverException);
		}
		// A drain also refuses a run that gave its memory back to queue for more.
		return failure instanceof DeviceUnavailableException && !failed && terms.repeatable();
	}

	/** A run on one copy. */
	interface Step<T> {

		T on(ModelCopy copy) throws OrtException;

	}

}
