/**
 * A web service that blurs photos on the GPU. {@link io.cudapool.sample.Blur} is the part
 * that uses the pool.
 */
@NullMarked
package io.cudapool.sample;

import org.jspecify.annotations.NullMarked;
