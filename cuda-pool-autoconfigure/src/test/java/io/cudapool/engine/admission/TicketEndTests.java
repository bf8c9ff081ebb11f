package io.cudapool.engine.admission;

import java.time.Duration;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiConsumer;
import java.util.function.Function;

import io.cudapool.DeviceBuffer;
import io.cudapool.Internals;
import io.cudapool.engine.Device;
import io.cudapool.engine.base.Background;
import io.cudapool.engine.base.FlightEvents;
import io.cudapool.support.ChildJvm;
import io.cudapool.support.JavaHeap;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * Tickets and grants leave nothing behind, however they end.
 */
class TicketEndTests {

	@Test
	void aFullJavaHeapCostsNoTicketItsOutcomeAndNoModelItsLane() throws Exception {
		assertThat(ChildJvm.run(JavaHeap.small("-XX:-UseTLAB", "-XX:MarkSweepAlwaysCompactCount=1"), FullHeap.class))
			.contains("Refused: true, granted: true, given back: true");
	}

	@Test
	void watchingAFlagKeepsNothingForEachLook() {
		try (Rig rig = Rig.simulated(16 * MIB); DeviceBuffer all = rig.pool.allocate(16 * MIB)) {
			Device device = Internals.engine(rig.pool);
			AtomicInteger looks = new AtomicInteger();
			CompletableFuture<Grant> waiting = device.waiting
				.enqueue(
						Ticket.pages(device.tenants.anonymous, all.sizeBytes())
							.within(device.waiting.now(), Duration.ofMinutes(1).toNanos())
							.cancelledWhen(() -> looks.incrementAndGet() < 0),
						true, Runnable::run, Function.identity());
			Rig.until(() -> looks.get() > 10);
			assertThat(device.waiters.all.iterator().next().outcome.getNumberOfDependents()).isEqualTo(1);
			assertThat(waiting.cancel(false)).isTrue();
		}
	}

	static final class FullHeap {

		private FullHeap() {
		}

		public static void main(String[] arguments) {
			boolean refused = ends((waiters, ticket) -> waiters.fail(ticket, CancellationException::new));
			boolean granted = ends((waiters, ticket) -> {
				waiters.leave(ticket, Ticket.State.GRANTED);
				waiters.deliver(ticket);
			});
			System.out.println("Refused: " + refused + ", granted: " + granted + ", given back: " + givesBack());
			Runtime.getRuntime().halt(0);
		}

		private static boolean givesBack() {
			Device device = Internals.engine(Rig.simulated(16 * MIB).pool);
			Account account = device.tenants.anonymous;
			Lanes lanes = new Lanes("model", 1);
			for (int round = 0; round < 2; round++) {
				Grant grant = device.waiting.await(Ticket.credit(new RunCredit(account), MIB, MIB, lanes));
				if (round > 0) {
					JavaHeap.fillBut(0);
				}
				try {
					grant.close();
				}
				catch (OutOfMemoryError ex) {
					// The pass that follows may fail, and is made again within a second.
				}
				JavaHeap.release();
			}
			return lanes.hasFree() && account.used == 0;
		}

		private static boolean ends(BiConsumer<Waiters, Ticket> ending) {
			Waiters waiters = new Waiters(System::nanoTime, new FlightEvents(0, () -> 0), new Background(), () -> {
			});
			boolean ended = true;
			// The first round only loads the code.
			for (int round = 0; round < 3; round++) {
				Ticket ticket = Ticket.pages(new Account(new Ledger(1), ""), 1);
				waiters.add(ticket);
				ticket.grant = new Grant(ticket, null, null);
				waiters.markQueued(ticket);
				if (round > 0) {
					JavaHeap.fillBut(0);
				}
				try {
					ending.accept(waiters, ticket);
				}
				catch (OutOfMemoryError ex) {
					// The outcome tells whether that did harm.
				}
				JavaHeap.release();
				ended &= ticket.outcome.isDone();
			}
			return ended;
		}

	}

}
