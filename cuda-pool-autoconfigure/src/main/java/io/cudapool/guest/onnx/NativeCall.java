package io.cudapool.guest.onnx;

import ai.onnxruntime.OrtException;

/**
 * A call into ONNX Runtime.
 *
 * @param <T> its result
 */
@FunctionalInterface
interface NativeCall<T> {

	T call() throws OrtException;

}
