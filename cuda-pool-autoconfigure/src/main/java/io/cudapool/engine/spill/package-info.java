/**
 * Groups of buffers that leave the card when it is short of memory, and come back at the
 * same addresses.
 */
@NullMarked
package io.cudapool.engine.spill;

import org.jspecify.annotations.NullMarked;
