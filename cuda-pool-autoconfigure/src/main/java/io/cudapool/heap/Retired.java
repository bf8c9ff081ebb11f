package io.cudapool.heap;

/**
 * Memory that has left a placement's free lists but is still reserved, because the call
 * that frees it is slow, or waits for the GPU.
 *
 * @param bytes its size
 * @param free frees it; run with no lock of the heap held
 * @param forget takes it off the accounting once it is freed; run under the heap's lock
 */
record Retired(long bytes, Runnable free, Runnable forget) {
}
