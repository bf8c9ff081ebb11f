/**
 * A strict model of the CUDA driver that needs no GPU. Every class but
 * {@link io.cudapool.driver.simulated.SimulatedDriver} relies on that one's lock.
 */
@NullMarked
package io.cudapool.driver.simulated;

import org.jspecify.annotations.NullMarked;
