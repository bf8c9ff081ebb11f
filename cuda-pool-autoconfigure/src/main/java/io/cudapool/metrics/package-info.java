/**
 * The Micrometer meters and observations.
 */
@NullMarked
package io.cudapool.metrics;

import org.jspecify.annotations.NullMarked;
