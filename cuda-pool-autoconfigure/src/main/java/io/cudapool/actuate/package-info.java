/**
 * The {@code cudapool} endpoint and the health component.
 */
@NullMarked
package io.cudapool.actuate;

import org.jspecify.annotations.NullMarked;
