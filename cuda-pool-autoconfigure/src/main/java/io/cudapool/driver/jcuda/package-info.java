/**
 * The real CUDA driver, reached through JCuda and JNA.
 */
@NullMarked
package io.cudapool.driver.jcuda;

import org.jspecify.annotations.NullMarked;
