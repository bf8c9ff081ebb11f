/**
 * ONNX Runtime's models on the pool's memory. Start at
 * {@link io.cudapool.guest.onnx.OnnxModels}.
 */
@NullMarked
package io.cudapool.guest.onnx;

import org.jspecify.annotations.NullMarked;
