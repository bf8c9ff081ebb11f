package io.cudapool;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.engine.Device;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.admission.Bookings.Booking;
import io.cudapool.engine.admission.Request;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaOutOfMemoryException.Reason;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.WaitInterruptedException;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

class BookingTests {

	private static final long LONG = TimeUnit.MINUTES.toNanos(1);

	private final Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(100 * MIB).withMaxWaiters(2));

	private final Device device = this.rig.pool.engine();

	@AfterEach
	void close() {
		this.rig.close();
	}

	private Booking book(String tenant, long mib, boolean holder, long timeoutNanos) {
		Account account = tenant.isEmpty() ? this.device.tenants.anonymous : this.device.tenants.named(tenant);
		return this.device.bookings.book(new Request(this.device.streams.defaultStream, mib * MIB, account, List.of()),
				() -> holder, timeoutNanos);
	}

	private Booking now(String tenant, long mib) {
		return book(tenant, mib, false, 0);
	}

	private CompletableFuture<Booking> queue(String tenant, long mib, boolean holder) {
		int before = this.rig.pool.stats().waiting();
		CompletableFuture<Booking> booking = Rig.inThread(() -> book(tenant, mib, holder, LONG));
		Rig.until(() -> this.rig.pool.stats().waiting() == before + 1);
		return booking;
	}

	private void assertMustWait(String tenant, long mib) {
		assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> now(tenant, mib));
	}

	@Test
	void theyTakeNoMemoryAndFitBesideWhatIsLongLived() {
		try (DeviceBuffer weights = this.rig.pool.allocate(30 * MIB).markLongLived();
				Booking first = now("", 40);
				Booking second = now("", 30)) {
			assertThat(this.rig.pool.stats().usedBytes()).isEqualTo(30 * MIB);
			assertMustWait("", 1);
		}
		now("", 1000).close();
	}

	@Test
	void noneOvertakesOneThatDoesNotFit() {
		Booking first = now("", 60);
		CompletableFuture<Booking> large = queue("", 95, false);
		CompletableFuture<Booking> small = queue("", 10, false);
		assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> book("", 1, false, LONG))
			.extracting(CudaOutOfMemoryException::reason)
			.isEqualTo(Reason.QUEUE_FULL);
		first.close();
		Booking admitted = Rig.get(large);
		assertThat(small).isNotDone();
		admitted.close();
		Rig.get(small).close();
		assertThat(this.device.waiters.waits()).isEqualTo(2);
	}

	@Test
	void aTenantAtItsOwnLimitHoldsUpNobodyElse() {
		this.rig.pool.setTenant("batch", MemorySize.ZERO, MemorySize.of("30MiB"));
		Booking first = now("batch", 20);
		CompletableFuture<Booking> second = queue("batch", 20, false);
		assertThat(this.rig.pool.stats().tenants().get(0).waiting()).isOne();
		now("", 80).close();
		first.close();
		Rig.get(second).close();
	}

	@Test
	void aGuaranteeIsNotHeldUp() {
		this.rig.pool.setTenant("search", MemorySize.of("20MiB"), MemorySize.of("100%"));
		Booking first = now("", 50);
		CompletableFuture<Booking> second = queue("", 50, false);
		now("search", 20).close();
		assertMustWait("search", 21);
		first.close();
		Rig.get(second).close();
	}

	@Test
	void aRaisedOneCountsForMoreAndAHopelessOneForNothing() {
		try (Booking booking = now("", 10)) {
			booking.raiseTo(90 * MIB);
			assertMustWait("", 20);
			booking.raiseTo(101 * MIB);
			now("", 100).close();
		}
	}

	@Test
	void aWaitEndsWithItsTimeoutAnInterruptOrThePool() {
		try (Booking all = now("", 100)) {
			assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> book("", 1, false, 1_000_000))
				.withMessageContaining("after waiting");
			Thread.currentThread().interrupt();
			assertThatExceptionOfType(WaitInterruptedException.class).isThrownBy(() -> book("", 1, false, LONG));
			assertThat(Thread.interrupted()).isTrue();
			CompletableFuture<Booking> waiter = queue("", 1, false);
			this.rig.pools.close();
			assertThatExceptionOfType(DeviceUnavailableException.class).isThrownBy(() -> Rig.get(waiter));
		}
	}

	@Test
	void oneWhoseCallerKeepsWhatOthersWaitForIsLetIn() {
		try (Booking all = now("", 100); DeviceBuffer kept = this.rig.pool.allocate(60 * MIB)) {
			CompletableFuture<Booking> holder = queue("", 1, true);
			CompletableFuture<DeviceBuffer> stalled = this.rig.pool.acquireAsync(this.rig.pool.defaultStream(),
					60 * MIB, Duration.ofMinutes(1));
			Rig.get(holder).close();
			assertThat(stalled.cancel(false)).isTrue();
		}
	}

}
