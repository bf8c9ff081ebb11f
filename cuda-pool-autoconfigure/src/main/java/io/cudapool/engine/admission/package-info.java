/**
 * Who gets memory next: budgets, waiting, reclaim hooks and deadlocks.
 */
@NullMarked
package io.cudapool.engine.admission;

import org.jspecify.annotations.NullMarked;
