/**
 * The exceptions that the library throws.
 */
@NullMarked
package io.cudapool.error;

import org.jspecify.annotations.NullMarked;
