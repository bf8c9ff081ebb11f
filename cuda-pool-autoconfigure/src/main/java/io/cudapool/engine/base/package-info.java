/**
 * What every part of the engine needs: a device's lifecycle, threads, counts and logging.
 */
@NullMarked
package io.cudapool.engine.base;

import org.jspecify.annotations.NullMarked;
