/**
 * The CUDA driver as the library sees it, and the Java twins of kernels.
 */
@NullMarked
package io.cudapool.driver;

import org.jspecify.annotations.NullMarked;
