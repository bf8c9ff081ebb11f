package io.cudapool.engine.memory;

import io.cudapool.error.Internal;

/**
 * Wraps a span, which closing it closes unless the span is a view.
 */
@Internal
public interface SpanOwner {

	Span span();

}
