package io.cudapool.guest.onnx;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtSession.Result;
import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.base.Log;
import io.cudapool.guest.OrtTensors;

/**
 * Makes a result safe to give to a future, which may drop it without telling anyone, as
 * when a later stage has been cancelled.
 * <p>
 * A result is <i>read</i> once it has been asked for a value, or closed. One that is
 * collected unread is closed here. Nobody else has ever had its values, so none can be in
 * use or closed already. One that was read is its reader's to close, since a value may
 * outlive it.
 */
final class AsyncResults {

	private static final Cleaner CLEANER = Cleaner.create();

	private AsyncResults() {
	}

	/**
	 * Moves a result's values to a new one, to which no part of the run refers, and which
	 * is closed if it is garbage-collected unread.
	 */
	static Result closedIfDropped(Binding binding, Result result) {
		Map<String, OnnxValue> named = valuesOf(result);
		List<OnnxValue> values = List.copyOf(named.values());
		Result watched = binding.resultOf(named.keySet(), values);
		binding.beforeEachRead(watched, new Reading(new Unread(values)));
		return watched;
	}

	private static Map<String, OnnxValue> valuesOf(Result result) {
		Map<String, OnnxValue> values = new LinkedHashMap<>();
		result.forEach((entry) -> values.put(entry.getKey(), entry.getValue()));
		return values;
	}

	/**
	 * A GPU's results are in host memory, but the simulator's count in the pool, where
	 * runs would wait for the collector. So this exchanges a simulated run's result for
	 * one whose numbers are outside the pool.
	 */
	static Result outsidePool(Backend backend, Result result) {
		if (!backend.simulated() || backend.bridge() == null) {
			return result;
		}
		Binding binding = backend.binding();
		Map<String, OnnxValue> values = valuesOf(result);
		try {
			values.replaceAll((name, value) -> (value instanceof OnnxTensor tensor) ? move(binding, tensor) : value);
			return binding.resultOf(values.keySet(), List.copyOf(values.values()));
		}
		catch (RuntimeException | Error ex) {
			values.values().forEach(OnnxValue::close);
			throw ex;
		}
	}

	private static OnnxTensor move(Binding binding, OnnxTensor tensor) {
		long[] layout = OrtTensors.describe(new long[] { binding.handleOf(tensor) });
		if (layout == null) {
			return tensor;
		}
		long value = OrtTensors.unpack(layout, HostMemory.addressOf(binding.memoryOf(tensor)))[0];
		OnnxTensor moved = binding.tensorOf(value, Binding.elementTypeOf(tensor), tensor.getInfo().getShape());
		tensor.close();
		return moved;
	}

	/** Only the result refers to it, so the two are collected together. */
	private static final class Reading implements Runnable {

		private final Unread unread;

		private final Cleaner.Cleanable cleanable;

		Reading(Unread unread) {
			this.unread = unread;
			this.cleanable = CLEANER.register(this, unread);
		}

		@Override
		public void run() {
			try {
				if (!this.unread.values.isEmpty()) {
					this.unread.values = List.of();
					this.cleanable.clean();
				}
			}
			finally {
				Reference.reachabilityFence(this);
			}
		}

	}

	/** Closes the values that nobody has been given. */
	private static final class Unread implements Runnable {

		volatile List<OnnxValue> values;

		Unread(List<OnnxValue> values) {
			this.values = values;
		}

		@Override
		public void run() {
			this.values.forEach((value) -> Log.quietly("Closing a result that was dropped", value::close));
		}

	}

}
