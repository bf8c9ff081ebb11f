package io.cudapool;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InvalidObjectException;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.SharingException;
import io.cudapool.support.LogCapture;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

/**
 * Exporter and importer in one process; {@link TwoProcessTests} has them in two.
 */
@EnabledOnOs(OS.LINUX)
class SharingTests {

	private static final Duration TIMEOUT = Duration.ofSeconds(60);

	@TempDir
	Path folder;

	@OnBothDrivers
	void anImportedBufferIsTheExportersMemory(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				DriverMemoryPool pool = DriverMemoryPool.createShareable(rig.pool);
				DeviceBuffer buffer = pool.allocate(rig.pool.createStream(), 1024);
				DriverMemoryPool imported = importByHandle(pool)) {
			CudaStream stream = rig.pool.defaultStream();
			Rig.delay(buffer.stream(), 20);
			Rig.fill(buffer.stream(), buffer, 100);
			ExportedBuffer exported = ExportedBuffer.fromBytes(pool.exportBuffer(buffer).toBytes());
			assertThat(exported.sizeBytes()).isEqualTo(1024);
			DeviceBuffer whole = imported.importBuffer(stream, exported);
			assertThat(whole.toByteArray()).isEqualTo(buffer.toByteArray());
			try (DeviceBuffer part = imported.importBuffer(stream,
					pool.exportBuffer(buffer.slice(8, 4).asReadOnly()))) {
				assertThat(Rig.word(part)).isEqualTo(102);
				imported.free(stream, whole.copyFrom(new int[] { 7, 8, 9 }));
				assertThat(Rig.word(part)).isEqualTo(9);
				assertThat(part.isReadOnly()).isTrue();
				assertThat(part.sizeBytes()).isEqualTo(4);
			}
			assertThat(Rig.word(buffer)).isEqualTo(7);
			assertThat(imported.importBuffer(stream, pool.exportBuffer(buffer.slice(4, 0))).sizeBytes()).isZero();
			assertThatIllegalStateException().isThrownBy(() -> imported.allocate(stream, 4))
				.withMessageContaining("imported pool cannot allocate");
		}
	}

	@OnBothDrivers
	void aShareableDevicePoolsBufferCrossesASocket(CudaDriver driver) {
		try (Rig rig = new Rig(driver, Rig.limited(64 * MIB).withAllocator(AllocatorType.DRIVER).withShareable(true));
				DeviceBuffer buffer = rig.pool.allocate(4).copyFrom(new int[] { 42 });
				DriverMemoryPool pool = DriverMemoryPool.behind(rig.pool);
				DriverMemoryPool again = DriverMemoryPool.behind(rig.pool);
				PoolServer server = pool.share(socket())) {
			DriverMemoryPool imported = DriverMemoryPool.importPool(rig.pool, socket(), TIMEOUT);
			try (DeviceBuffer view = imported.importBuffer(buffer.stream(), again.exportBuffer(buffer))) {
				imported.close();
				assertThat(Rig.word(view)).isEqualTo(42);
				assertThat(server.importers()).isOne();
			}
			Rig.until(() -> server.importers() == 0);
		}
		assertThat(this.folder).isEmptyDirectory();
	}

	@OnBothDrivers
	void aVanishedExporterIsAClearError(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				DriverMemoryPool pool = DriverMemoryPool.createShareable(rig.pool);
				DeviceBuffer buffer = pool.allocate(rig.pool.defaultStream(), 4)) {
			PoolServer server = pool.share(socket());
			try (DriverMemoryPool imported = DriverMemoryPool.importPool(rig.pool, socket(), TIMEOUT)) {
				server.close();
				assertRefused("exporter has gone",
						() -> imported.importBuffer(buffer.stream(), pool.exportBuffer(buffer)));
			}
			assertRefused("no such socket", () -> DriverMemoryPool.importPool(rig.pool, socket(), TIMEOUT));
		}
	}

	@OnBothDrivers
	void aTruncatedDamagedOrForeignBlobNeverReachesTheDriver(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				DriverMemoryPool pool = DriverMemoryPool.createShareable(rig.pool);
				DriverMemoryPool other = DriverMemoryPool.createShareable(rig.pool);
				DeviceBuffer buffer = other.allocate(rig.pool.defaultStream(), 4);
				DriverMemoryPool imported = importByHandle(pool)) {
			ExportedBuffer exported = other.exportBuffer(buffer);
			byte[] bytes = exported.toBytes();
			for (int i = 0; i < bytes.length; i++) {
				byte[] truncated = Arrays.copyOf(bytes, i);
				byte[] damaged = bytes.clone();
				damaged[i] ^= 0x10;
				assertRefused("truncated", () -> ExportedBuffer.fromBytes(truncated));
				assertRefused((i < 4) ? "not an exported buffer" : (i == 4) ? "same version" : "damaged",
						() -> ExportedBuffer.fromBytes(damaged));
			}
			assertRefused("too many", () -> ExportedBuffer.fromBytes(Arrays.copyOf(bytes, bytes.length + 1)));
			assertRefused("another pool", () -> imported.importBuffer(buffer.stream(), exported));
			assertThatIllegalStateException().isThrownBy(() -> other.importBuffer(buffer.stream(), exported));
			assertThatIllegalArgumentException().isThrownBy(() -> pool.exportBuffer(buffer))
				.withMessageContaining("not from this pool");
			if (rig.isSimulated()) {
				assertThat(rig.simulator().callCount("importPointer")).isZero();
			}
		}
	}

	@Test
	void aBlobIsCheckedWhenItIsDeserialised() throws Exception {
		try (Rig rig = Rig.simulated(64 * MIB); DriverMemoryPool pool = DriverMemoryPool.createShareable(rig.pool)) {
			ExportedBuffer exported = pool.exportBuffer(pool.allocate(rig.pool.defaultStream(), 4));
			ByteArrayOutputStream sink = new ByteArrayOutputStream();
			try (ObjectOutputStream out = new ObjectOutputStream(sink)) {
				out.writeObject(exported);
			}
			byte[] bytes = sink.toByteArray();
			assertThat(new ObjectInputStream(new ByteArrayInputStream(bytes)).readObject()).isEqualTo(exported);
			bytes[bytes.length - 10] ^= 1;
			assertThatExceptionOfType(InvalidObjectException.class)
				.isThrownBy(new ObjectInputStream(new ByteArrayInputStream(bytes))::readObject)
				.withMessageContaining("damaged");
		}
	}

	@Test
	void aBufferThatTheExporterHasClosedCannotBeImported() {
		try (Rig rig = Rig.simulated(64 * MIB);
				DriverMemoryPool pool = DriverMemoryPool.createShareable(rig.pool);
				DriverMemoryPool imported = importByHandle(pool)) {
			DeviceBuffer buffer = pool.allocate(rig.pool.defaultStream(), 4);
			ExportedBuffer exported = pool.exportBuffer(buffer);
			buffer.close();
			assertRefused("Keep it open", () -> imported.importBuffer(buffer.stream(), exported));
		}
	}

	@Test
	void theImporterMustBeOnTheSameGpuAndDriver() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().devices(2).build(), 64 * MIB);
				Rig stranger = Rig.simulated(64 * MIB);
				DriverMemoryPool pool = DriverMemoryPool.createShareable(rig.pool);
				PoolServer server = pool.share(socket())) {
			assertRefused("another GPU", () -> DriverMemoryPool.importPool(rig.pools.require(1), socket(), TIMEOUT));
			assertRefused("this simulated driver", () -> DriverMemoryPool.importPool(stranger.pool, socket(), TIMEOUT));
			assertRefused("listening there already", () -> pool.share(socket()));
			Rig.until(() -> server.importers() == 0);
		}
	}

	@Test
	void shutdownClosesServersAndHandles() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			DriverMemoryPool pool = DriverMemoryPool.createShareable(rig.pool);
			ExportedPool handle = pool.exportPool();
			PoolServer server = pool.share(socket());
			rig.pools.close();
			assertThat(this.folder).isEmptyDirectory();
			assertThatIllegalStateException().isThrownBy(handle::descriptor);
			server.close();
			handle.close();
			assertThat(rig.simulator().callCount("closeDescriptor")).isEqualTo(2);
			assertThat(rig.simulator().callCount("destroyPool")).isOne();
		}
	}

	@Test
	void shutdownFreesImportsBeforeWhatTheyWereImportedFrom() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			CudaStream stream = rig.pool.defaultStream();
			// So many pairs that no order is right by chance.
			for (int i = 0; i < 32; i++) {
				DriverMemoryPool pool = DriverMemoryPool.createShareable(rig.pool);
				importByHandle(pool).importBuffer(stream, pool.exportBuffer(pool.allocate(stream, 4)));
			}
			rig.pools.close();
			assertThat(rig.simulator().violations()).isEmpty();
			assertThat(rig.simulator().allocatedBytes(0)).isZero();
		}
	}

	@Test
	void aShutdownThatGivesUpOnTheGpuStillStopsSharing() {
		try (Rig rig = new Rig(SimulatedDriver.create(), Rig.limited(64 * MIB),
				(shared) -> shared.shutdownTimeout(Duration.ZERO))) {
			DriverMemoryPool pool = DriverMemoryPool.createShareable(rig.pool);
			pool.share(socket());
			rig.hold(rig.pool.defaultStream());
			pool.allocate(rig.pool.defaultStream(), 4).zero();
			rig.pools.close();
			assertThat(this.folder).isEmptyDirectory();
			assertThat(rig.simulator().allocatedBytes(0)).isPositive();
		}
	}

	@Test
	void shutdownWarnsOfThePoolBehindADevicePoolOnlyWhileItHasAnOwner() {
		try (LogCapture log = new LogCapture(); Rig tidy = shareable(); Rig untidy = shareable()) {
			DriverMemoryPool.behind(tidy.pool).close();
			tidy.pools.close();
			assertThat(log.text()).doesNotContain("still open");
			DriverMemoryPool.behind(untidy.pool);
			untidy.pools.close();
			assertThat(log.text()).contains("1 managed allocations, graphs, driver pools or shares still open");
		}
	}

	@Test
	void aBufferCutFromAScopesReservationCanBeExportedAndFreed() {
		try (Rig rig = shareable();
				DriverMemoryPool pool = DriverMemoryPool.behind(rig.pool);
				DriverMemoryPool imported = importByHandle(pool);
				CudaScope scope = rig.pools.scope().reserve(MIB).open()) {
			for (int value = 1; value <= 2; value++) {
				DeviceBuffer part = scope.upload(new int[] { 0, value });
				try (DeviceBuffer view = imported.importBuffer(scope.stream(), pool.exportBuffer(part.slice(4, 4)))) {
					assertThat(Rig.word(view)).isEqualTo(value);
				}
			}
			DeviceBuffer last = scope.allocate(4);
			pool.free(scope.stream(), last);
			assertThat(last.isClosed()).isTrue();
		}
	}

	private static Rig shareable() {
		return new Rig(SimulatedDriver.create(),
				Rig.limited(64 * MIB).withAllocator(AllocatorType.DRIVER).withShareable(true));
	}

	private Path socket() {
		return this.folder.resolve("pool.sock");
	}

	private static DriverMemoryPool importByHandle(DriverMemoryPool pool) {
		try (ExportedPool handle = pool.exportPool()) {
			return DriverMemoryPool.importPool(pool.pool(), handle);
		}
	}

	private static void assertRefused(String message, ThrowingCallable call) {
		assertThatExceptionOfType(SharingException.class).isThrownBy(call).withMessageContaining(message);
	}

}
