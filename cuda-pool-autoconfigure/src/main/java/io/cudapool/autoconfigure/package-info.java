/**
 * Builds the pools and what watches them from the {@code cuda.pool} properties.
 */
@NullMarked
package io.cudapool.autoconfigure;

import org.jspecify.annotations.NullMarked;
