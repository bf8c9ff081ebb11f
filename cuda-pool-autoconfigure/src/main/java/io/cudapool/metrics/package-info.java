/**
 * The Micrometer meters.
 */
@NullMarked
package io.cudapool.metrics;

import org.jspecify.annotations.NullMarked;
