package io.cudapool.heap;

import java.util.List;

/**
 * The driver calls that a block still needs once its addresses and bytes are claimed.
 *
 * @param steps run in order, with no lock of the heap held
 * @param finish completes the accounting after the last step; run under the heap's lock
 * @param undo takes the block back after a failed step, and retires what was made; run
 * under the heap's lock
 */
record Construction(List<Runnable> steps, Runnable finish, Runnable undo) {
}
