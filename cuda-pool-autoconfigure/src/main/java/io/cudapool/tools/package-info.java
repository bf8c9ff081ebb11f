/**
 * The command line that an executable jar offers under {@code -Djarmode=cudapool}.
 */
@NullMarked
package io.cudapool.tools;

import org.jspecify.annotations.NullMarked;
