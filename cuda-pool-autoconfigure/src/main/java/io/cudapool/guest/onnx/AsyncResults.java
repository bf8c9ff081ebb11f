package io.cudapool.guest.onnx;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtSession.Result;
import io.cudapool.engine.base.Log;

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
		AtomicBoolean read = new AtomicBoolean();
		// Only the result refers to it, so the two are collected together.
		Object anchor = new Object();
		Cleaner.Cleanable cleanable = CLEANER.register(anchor, () -> {
			if (!read.get()) {
				values.forEach((value) -> Log.quietly("Closing a result that was dropped", value::close));
			}
		});
		Result watched = binding.resultOf(named.keySet(), values);
		binding.replaceCollections(watched, (type, collection) -> watch(type, collection, () -> {
			try {
				if (!read.getAndSet(true)) {
					cleanable.clean();
				}
			}
			finally {
				Reference.reachabilityFence(anchor);
			}
		}));
		return watched;
	}

	/** Has an action come before each call on a collection that may give a value away. */
	private static Object watch(Class<?> type, Object collection, Runnable beforeRead) {
		return Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] { type }, (proxy, method, arguments) -> {
			if (!method.getName().equals("size")) {
				beforeRead.run();
			}
			try {
				return method.invoke(collection, arguments);
			}
			catch (InvocationTargetException ex) {
				throw ex.getTargetException();
			}
		});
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
		if (!backend.simulated() || !backend.hasBridge()) {
			return result;
		}
		Map<String, OnnxValue> values = valuesOf(result);
		try {
			for (Map.Entry<String, OnnxValue> entry : values.entrySet()) {
				if (entry.getValue() instanceof OnnxTensor tensor && tensor.getInfo().type != OnnxJavaType.STRING) {
					entry.setValue(backend.copyOf(tensor));
					tensor.close();
				}
			}
			return backend.binding().resultOf(values.keySet(), List.copyOf(values.values()));
		}
		catch (RuntimeException | Error ex) {
			values.values().forEach(OnnxValue::close);
			throw ex;
		}
	}

}
