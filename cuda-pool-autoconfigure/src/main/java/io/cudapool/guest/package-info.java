/**
 * Native libraries in the same JVM that take their device memory from the pool.
 */
@NullMarked
package io.cudapool.guest;

import org.jspecify.annotations.NullMarked;
