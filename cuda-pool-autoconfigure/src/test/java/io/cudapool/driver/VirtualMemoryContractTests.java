package io.cudapool.driver;

import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.TestKernels;
import org.junit.jupiter.api.BeforeEach;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

/**
 * Address ranges, pages and mappings.
 */
class VirtualMemoryContractTests extends DriverContract {

	private long pageBytes;

	private long base;

	@BeforeEach
	void reserveFourPages() {
		assumeTrue(device().supportsVirtualMemory());
		this.pageBytes = device().pageGranularityBytes();
		this.base = reserve(4 * this.pageBytes, 0);
	}

	@OnBothDrivers
	void reservesATebibyteWithTheAlignmentAsked() {
		assertThat(this.pageBytes).isEqualTo(2 * MIB);
		assertThat(reserve(1L << 40, 32 * MIB) % (32 * MIB)).isZero();
	}

	@OnBothDrivers
	void refusesAPageOffTheGranularity() {
		assertFails(Cuda.ERROR_INVALID_VALUE, () -> this.calls.createPage(0, this.pageBytes + 4096));
	}

	@OnBothDrivers
	void createsAPageWithNoCurrentContext() {
		onAnotherThread(() -> assertThat(newPage(1)).isNotZero());
	}

	@OnBothDrivers
	void aPageMappedAtTwoAddressesShowsTheSameBytes() {
		long page = newPage(1);
		mapUntilTheEnd(slot(0), 1, page);
		mapUntilTheEnd(slot(2), 1, page);
		write(slot(0), 1, 2, 3);
		this.calls.synchronizeStream(this.stream);
		assertThat(read(slot(2), 3)).containsExactly(1, 2, 3);
	}

	@OnBothDrivers
	void aPageKeepsItsBytesWhenItMoves() {
		long page = newPage(1);
		this.calls.map(slot(0), this.pageBytes, page);
		this.calls.setAccess(slot(0), this.pageBytes, 0, Cuda.ACCESS_READ_WRITE);
		write(slot(0), 4, 5);
		this.calls.synchronizeStream(this.stream);
		this.calls.unmap(slot(0), this.pageBytes);
		mapUntilTheEnd(slot(3), 1, page);
		assertThat(read(slot(3), 2)).containsExactly(4, 5);
	}

	@OnBothDrivers
	void oneCallGivesAccessToSeveralMappings() {
		for (int i = 0; i < 3; i++) {
			this.calls.map(slot(i), this.pageBytes, newPage(1));
			own(slot(i), (address) -> this.calls.unmap(address, this.pageBytes));
		}
		this.calls.setAccess(slot(0), 3 * this.pageBytes, 0, Cuda.ACCESS_READ_WRITE);
		int words = (int) (this.pageBytes / 4);
		this.calls.launch(kernel("fill", TestKernels.FILL), GRID, this.stream, new long[] { slot(0), 3L * words, 0 });
		assertThat(read(slot(2) - 8, 4)).containsExactly(counting(2 * words - 2, 4));
	}

	@OnBothDrivers
	void oneCallUnmapsSeveralMappings() {
		for (int i = 0; i < 3; i++) {
			this.calls.map(slot(i), this.pageBytes, newPage(1));
		}
		this.calls.unmap(slot(0), 3 * this.pageBytes);
		mapUntilTheEnd(slot(0), 3, newPage(3));
		write(slot(2), 9);
		assertThat(read(slot(2), 1)).containsExactly(9);
	}

	@OnBothDrivers
	void aReleasedPageLivesWhileItIsMapped() {
		long page = this.calls.createPage(0, this.pageBytes);
		mapUntilTheEnd(slot(0), 1, page);
		this.calls.releasePage(page);
		write(slot(0), 6);
		assertThat(read(slot(0), 1)).containsExactly(6);
	}

	@OnBothDrivers
	void refusesToMapPartOfAPage() {
		long page = newPage(2);
		assertFails(Cuda.ERROR_NOT_SUPPORTED, () -> this.calls.map(slot(0), this.pageBytes, page));
	}

	@OnBothDrivers
	void refusesToUnmapPartOfAMapping() {
		mapUntilTheEnd(slot(0), 2, newPage(2));
		assertFails(Cuda.ERROR_INVALID_VALUE, () -> this.calls.unmap(slot(0), this.pageBytes));
	}

	private long slot(int index) {
		return this.base + index * this.pageBytes;
	}

	private long reserve(long bytes, long alignment) {
		return own(this.calls.reserveAddresses(bytes, alignment),
				(address) -> this.calls.freeAddresses(address, bytes));
	}

	private long newPage(int slots) {
		return own(this.calls.createPage(0, slots * this.pageBytes), this.calls::releasePage);
	}

	private void mapUntilTheEnd(long address, int slots, long page) {
		long bytes = slots * this.pageBytes;
		this.calls.map(address, bytes, page);
		own(address, (mapped) -> this.calls.unmap(mapped, bytes));
		this.calls.setAccess(address, bytes, 0, Cuda.ACCESS_READ_WRITE);
	}

}
