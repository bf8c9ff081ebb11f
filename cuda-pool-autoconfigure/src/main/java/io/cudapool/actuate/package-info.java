/**
 * The {@code cudapool} endpoint, its page and the health component.
 */
@NullMarked
package io.cudapool.actuate;

import org.jspecify.annotations.NullMarked;
