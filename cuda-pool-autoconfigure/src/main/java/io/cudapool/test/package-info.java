/**
 * Tests of applications that use the pools, on the simulated driver.
 */
@NullMarked
package io.cudapool.test;

import org.jspecify.annotations.NullMarked;
