package io.cudapool.guest.onnx;

import io.cudapool.engine.memory.Span;
import org.jspecify.annotations.Nullable;

/**
 * Memory that ONNX Runtime holds.
 *
 * @param address what ONNX Runtime was given
 * @param span the pool's memory
 * @param onHost whether the address is the host's, and the span only stands for it
 * @param work what asked for it; null for a foreign request
 */
record Piece(long address, Span span, boolean onHost, @Nullable Work work) {

}
