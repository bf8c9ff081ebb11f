/**
 * Copies, and the pinned host memory that carries them.
 */
@NullMarked
package io.cudapool.engine.transfer;

import org.jspecify.annotations.NullMarked;
