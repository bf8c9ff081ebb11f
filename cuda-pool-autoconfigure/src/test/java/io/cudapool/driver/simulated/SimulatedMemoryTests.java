package io.cudapool.driver.simulated;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.SplittableRandom;

import io.cudapool.driver.Cuda;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

class SimulatedMemoryTests extends SimulatedFixture {

	@Test
	void aWholeDeviceFitsInTheHeap() {
		long address = this.calls.allocate(80 * GIB);
		assertCode(2, () -> this.calls.allocate(1));
		this.calls.fill(address, (byte) 3, 30 * GIB, 0);
		this.calls.copy(address + 40 * GIB, address, 40 * GIB, 0);
		assertThat(read(address + 70 * GIB - 1, 0)).isEqualTo((byte) 3);
		assertThat(read(address + 70 * GIB, 0)).isEqualTo(Storage.POISON);
	}

	@Test
	void randomWritesMatchAnArray() {
		int size = 200_000;
		for (long address : new long[] { this.calls.allocate(size), this.calls.allocatePinned(size) }) {
			SplittableRandom random = new SplittableRandom(1);
			byte[] expected = new byte[size];
			Arrays.fill(expected, Storage.POISON);
			for (int i = 0; i < 600; i++) {
				byte[] bytes = new byte[random.nextInt((i % 50 == 0) ? 100_000 : 3000)];
				int at = random.nextInt(size - bytes.length);
				int from = random.nextInt(size - bytes.length);
				switch (i % 3) {
					case 0 -> {
						random.nextBytes(bytes);
						this.calls.copyToDevice(address + at, ByteBuffer.allocateDirect(bytes.length).put(bytes).flip(),
								0);
					}
					case 1 -> {
						Arrays.fill(bytes, (byte) i);
						this.calls.fill(address + at, (byte) i, bytes.length, 0);
					}
					default -> {
						System.arraycopy(expected, from, bytes, 0, bytes.length);
						this.calls.copy(address + at, address + from, bytes.length, 0);
					}
				}
				System.arraycopy(bytes, 0, expected, at, bytes.length);
			}
			ByteBuffer actual = ByteBuffer.allocateDirect(size);
			this.calls.copyToHost(actual, address, 0);
			assertThat(actual).isEqualTo(ByteBuffer.wrap(expected));
		}
	}

	@Test
	void hostWindowsAreLiveAtAnyOffsetAndOutliveTheirMemory() {
		long pinned = this.calls.allocatePinned(5 * GIB);
		long device = this.calls.allocate(16);
		long far = pinned + 3 * GIB - 4;
		fill(far, 5, 0);
		this.calls.synchronizeStream(0);
		ByteBuffer window = this.calls.hostWindow(far, 32);
		assertThat(window.get(15)).isEqualTo((byte) 5);
		assertThat(window.get(16)).isEqualTo(Storage.POISON);
		this.calls.copy(device, far, 16, 0);
		window.put(8, (byte) 9);
		assertThat(read(device + 8, 0)).isEqualTo((byte) 9);
		assertThat(this.calls.hostWindow(far - GIB - GIB / 2, Integer.MAX_VALUE).get((3 << 29) + 8))
			.isEqualTo((byte) 9);
		assertThat(this.driver.pinnedBytes()).isEqualTo(5 * GIB);
		this.calls.freePinned(pinned);
		assertThat(window.get(8)).isEqualTo((byte) 9);
		assertCode(1, () -> this.calls.hostWindow(far, 1));
	}

	@Test
	void anInterruptSurvivesAWindow() {
		long managed = this.calls.allocateManaged(MIB, Cuda.ATTACH_GLOBAL);
		Thread.currentThread().interrupt();
		ByteBuffer window = this.calls.hostWindow(managed, 8);
		assertThat(Thread.interrupted()).isTrue();
		assertThat(window.isDirect()).isTrue();
	}

	@Test
	void overrunsAndUseAfterFreeAreViolations() {
		long address = this.calls.allocate(512);
		this.calls.allocate(512);
		fill(address + 497, 1, 0);
		assertViolation("out of bounds", this.driver::runAll);
		this.calls.free(address);
		assertViolation("freed", () -> read(address, 0));
	}

	@Test
	void remappingUnderQueuedWorkIsAViolation() {
		long address = map(this.calls.createPage(0, 2 * MIB));
		fill(address, 1, this.first);
		this.calls.unmap(address, 2 * MIB);
		this.calls.map(address, 2 * MIB, this.calls.createPage(0, 2 * MIB));
		assertViolation("unmapped", this.driver::runAll);
		assertViolation("no access", () -> read(address, this.first));
	}

	@Test
	void aPageLivesUntilReleasedAndUnmappedEverywhere() {
		long page = this.calls.createPage(0, 2 * MIB);
		long one = map(page);
		long other = map(page);
		this.calls.releasePage(page);
		fill(one, 4, 0);
		assertThat(read(other, 0)).isEqualTo((byte) 4);
		this.calls.unmap(one, 2 * MIB);
		assertThat(this.driver.allocatedBytes(0)).isEqualTo(2 * MIB);
		this.calls.unmap(other, 2 * MIB);
		assertThat(this.driver.allocatedBytes(0)).isZero();
	}

	@Test
	void aPeerNeedsAccess() {
		long address = map(this.calls.createPage(0, 2 * MIB));
		this.calls.setCurrentContext(this.calls.retainPrimaryContext(1));
		launch((launch) -> launch.read(address, 1), 0);
		assertViolation("no access", this.driver::runAll);
		this.calls.setAccess(address, 2 * MIB, 1, Cuda.ACCESS_READ);
		launch((launch) -> launch.read(address, 1), 0);
		this.driver.runAll();
		fill(address, 1, 0);
		assertViolation("no access", this.driver::runAll);
	}

	@Test
	void poolMemoryFollowsStreamOrder() {
		long pool = this.calls.createPool(0, false);
		long address = this.calls.allocateFromPool(pool, 32 * MIB, this.first);
		fill(address, 1, this.first);
		this.calls.freeAsync(address, this.first);
		assertThat(this.calls.allocateFromPool(pool, 32 * MIB, this.second)).isEqualTo(address);
		assertThat(this.calls.isStreamIdle(this.second)).isFalse();
		fill(address, 2, this.second);
		assertThat(read(address, this.second)).isEqualTo((byte) 2);
		this.calls.freeAsync(address, this.second);
		assertViolation("freed", () -> read(address, this.second));
	}

	@Test
	void freeingPoolMemoryOnAnUnorderedStreamIsAViolation() {
		long address = this.calls.allocateFromPool(this.calls.defaultPool(0), 16, this.first);
		fill(address, 1, this.first);
		this.driver.runAll();
		assertViolation("race", () -> this.calls.freeAsync(address, this.second));
	}

	@Test
	void poolsReserveChunksAndHonourTheThreshold() {
		long pool = this.calls.createPool(0, false);
		long address = this.calls.allocateFromPool(pool, 100, 0);
		assertThat(this.calls.poolAttribute(pool, Cuda.POOL_USED_BYTES)).isEqualTo(100);
		this.calls.setPoolAttribute(pool, Cuda.POOL_RELEASE_THRESHOLD, -1);
		this.calls.freeAsync(address, 0);
		this.calls.synchronizeStream(0);
		this.calls.trimPool(pool, 1);
		assertThat(this.calls.poolAttribute(pool, Cuda.POOL_RESERVED_BYTES)).isEqualTo(32 * MIB);
		this.calls.setPoolAttribute(pool, Cuda.POOL_RELEASE_THRESHOLD, 0);
		this.calls.synchronizeStream(0);
		assertThat(this.driver.allocatedBytes(0)).isZero();
	}

	@Test
	void anImportedPointerSharesItsBytes() {
		long pool = this.calls.createPool(0, true);
		long address = this.calls.allocateFromPool(pool, 16, 0);
		long imported = this.calls.importPool(this.calls.exportPool(pool));
		long alias = this.calls.importPointer(imported, this.calls.exportPointer(address));
		fill(address, 6, 0);
		assertThat(read(alias, 0)).isEqualTo((byte) 6);
		assertCode(800, () -> this.calls.allocateFromPool(imported, 16, 0));
		assertViolation("importer first", () -> this.calls.free(address));
		this.calls.free(alias);
		this.calls.destroyPool(pool);
		this.calls.free(address);
		assertThat(this.driver.allocatedBytes(0)).isZero();
	}

	@Test
	void managedMemoryFollowsItsAttachmentWithoutConcurrentAccess() {
		start(SimulatedDriver.builder().concurrentManagedAccess(false));
		assertCode(1, () -> this.calls.allocateManaged(16, Cuda.ATTACH_SINGLE));
		long address = this.calls.allocateManaged(16, Cuda.ATTACH_HOST);
		assertCode(1, () -> this.calls.attach(0, address, Cuda.ATTACH_SINGLE));
		fill(address, 1, this.first);
		assertViolation("attached to the host", this.driver::runAll);
		this.calls.attach(this.first, address, Cuda.ATTACH_SINGLE);
		fill(address, 2, this.first);
		this.calls.synchronizeStream(this.first);
		assertThat(this.calls.hostWindow(address, 1).get()).isEqualTo((byte) 2);
		fill(address, 3, this.second);
		assertViolation("attached to stream", this.driver::runAll);
	}

}
