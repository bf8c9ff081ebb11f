/**
 * Records, reads and replays allocation logs. All of it is internal.
 */
@NullMarked
package io.cudapool.trace;

import org.jspecify.annotations.NullMarked;
