package io.cudapool.heap;

import java.util.List;

/**
 * A piece of a closed heap's memory that the driver can take back by itself.
 *
 * @param addresses each place at which it is mapped
 * @param bytes its size
 * @param release frees or {@linkplain Placement#retired retires} it, under the heap's
 * lock
 */
record Remnant(List<Long> addresses, long bytes, Runnable release) {
}
