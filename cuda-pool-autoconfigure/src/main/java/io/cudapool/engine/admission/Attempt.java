package io.cudapool.engine.admission;

import io.cudapool.engine.memory.Span;
import io.cudapool.error.Internal;
import io.cudapool.heap.Outcome;
import org.jspecify.annotations.Nullable;

/**
 * How one try at the heap ended.
 *
 * @param span the memory, unless it was refused
 */
@Internal
public record Attempt(Outcome outcome, @Nullable Span span) {

}
