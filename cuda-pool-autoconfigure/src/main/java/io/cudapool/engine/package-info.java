/**
 * Wires the parts of each device together, and does their housekeeping and shutdown.
 */
@NullMarked
package io.cudapool.engine;

import org.jspecify.annotations.NullMarked;
