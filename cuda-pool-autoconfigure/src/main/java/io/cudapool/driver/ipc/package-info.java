/**
 * Hands a driver's descriptor to another process. All of it is internal.
 */
@NullMarked
package io.cudapool.driver.ipc;

import org.jspecify.annotations.NullMarked;
