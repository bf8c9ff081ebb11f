/**
 * The life of an allocation of any kind, from its first use to its release.
 */
@NullMarked
package io.cudapool.engine.memory;

import org.jspecify.annotations.NullMarked;
