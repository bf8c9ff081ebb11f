/**
 * Replays a model's runs: one run is captured as a CUDA graph, which then serves every
 * run of the same shape without ONNX Runtime. Start at {@link Replays}.
 *
 * <h2>Terms</h2>
 * <ul>
 * <li>A {@link Shape} is all of a run but the values of its inputs.
 * <li>A {@link Graph} replays one shape on one lane, and has that lane's addresses baked
 * in.
 * <li>A {@link ReplayLane} is a stream and a {@link Region} of working memory. Its graphs
 * share the region, since they run one at a time.
 * <li>An <i>ordinary</i> run is made by ONNX Runtime. A {@link Capture} follows one, and
 * must reproduce its bits.
 * </ul>
 *
 * {@link GraphTable} and {@link Recurrence} decide what is captured, kept and used, and
 * know nothing of the driver. A {@link Recorder} makes all the driver's calls.
 *
 * <h2>Locks</h2> In order: the session's, a lane's, the heap's, and the table's. The heap
 * takes regions back under its own lock, so a lane is <i>dropped</i> without the lane's
 * lock, and its memory goes back with the last hold on it.
 */
@NullMarked
package io.cudapool.guest.replay;

import org.jspecify.annotations.NullMarked;
