/**
 * Pools of GPU memory, and the buffers, streams and scopes that come from them. Start at
 * {@link io.cudapool.CudaPools}.
 */
@NullMarked
package io.cudapool;

import org.jspecify.annotations.NullMarked;
