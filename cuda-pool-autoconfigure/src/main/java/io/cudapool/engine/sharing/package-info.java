/**
 * The driver's own pools, and their export to other processes.
 */
@NullMarked
package io.cudapool.engine.sharing;

import org.jspecify.annotations.NullMarked;
