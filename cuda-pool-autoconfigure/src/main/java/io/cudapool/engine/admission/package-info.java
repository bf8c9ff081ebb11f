/**
 * Decides who gets a device's memory next. There is one queue, one deadline for each
 * request, and one search for deadlocks.
 *
 * <h2>Terms</h2>
 * <ul>
 * <li>A {@link Ticket} is all that one call must have before it can go on: a block, pages
 * for a spill group, or credit and a lane for a model's run; and any spill groups. The
 * {@link Policy} says whose turn it is.
 * <li>A {@link Grant} is all of that, taken in one step. A ticket holds nothing while it
 * waits. Groups that are off the card come back on the grant's {@link PageCredit}, so
 * restores never queue.
 * <li>A {@link Holding} is what the caller had before, such as its open scopes. Only
 * callers with holdings can deadlock, and {@link Deadlocks} looks only at those.
 * <li>The <i>capacity</i> is the least of the limit and what the card can give. Every
 * rule of waiting goes by it, but only the limit refuses a request at once.
 * <li>A <i>pass</i> grants all that can be granted, and then seeks what is still short
 * from idle groups and from the reclaim hooks.
 * </ul>
 *
 * <h2>States of a ticket</h2>
 *
 * <pre>
 * NEW, then QUEUED if its first pass could not serve it; and from either
 *   GRANTED, by a pass, or
 *   REFUSED, by its deadline, a full queue, a deadlock, a cancellation or a shutdown.
 * </pre>
 *
 * Whoever makes a ticket leave the queue decides its fate. A granted one has its outcome
 * once its groups are back. Until then an interrupt, a cancellation or a shutdown can
 * still end it, but the deadline cannot.
 *
 * <h2>Threads and locks</h2> {@link Waiters} takes no lock, so a deadline or a
 * cancellation never waits for the heap. {@link Admission}'s lock guards the policy, the
 * lanes and the filling of each grant. The heap's lock guards the {@link Ledger}, each
 * {@link RunCredit} and what a grant has promised.
 * <p>
 * Lock order: admission, the free watch or a borrowed stream's guard, the heap, and last
 * the spill groups' table or the hooks' monitor. Nothing under them waits for the GPU or
 * runs users' code, and no thread that grants, times out or moves memory ever runs users'
 * code.
 */
@NullMarked
package io.cudapool.engine.admission;

import org.jspecify.annotations.NullMarked;
