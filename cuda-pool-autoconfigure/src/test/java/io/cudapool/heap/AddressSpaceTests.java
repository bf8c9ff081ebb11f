package io.cudapool.heap;

import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaUnavailableException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

/**
 * A paged heap in a process that may reserve few addresses.
 */
class AddressSpaceTests extends HeapFixture {

	private static final long LIMIT = 64 * MIB;

	@Test
	void theWholeRangeSetsNoBoundOnTheLimit() {
		start("paged", LIMIT);
		take(MIB);
		assertThat(this.heap.largestLimit()).isEqualTo(Long.MAX_VALUE);
	}

	@ParameterizedTest
	@CsvSource({ "4096, 132", "400, 132", "200, 66" })
	void aSmallerRangeServesUpToItsLargestLimit(long addresses, long largestLimit) {
		this.driver.limitAddressSpace(addresses * MIB);
		start("paged", LIMIT);
		give(take(LIMIT));
		assertThat(this.heap.largestLimit()).isEqualTo(largestLimit * MIB);
		this.heap.setLimit(largestLimit * MIB);
		take(largestLimit * MIB);
		this.heap.close();
		assertThat(this.driver.callCount("freeAddresses")).isOne();
		assertThat(this.driver.allocatedBytes(0)).isZero();
	}

	@Test
	void theFallbackTakesOverForGood() {
		this.driver.limitAddressSpace(LIMIT);
		Placement segmented = placement("segmented", LIMIT);
		this.heap = new Heap(placement("paged", LIMIT), LIMIT, () -> segmented);
		assertThat(this.heap.reserve(LIMIT / 2, this.stream)).isTrue();
		this.driver.limitAddressSpace(Long.MAX_VALUE);
		take(LIMIT);
		assertThat(this.heap.placement()).isSameAs(segmented);
		assertThat(this.driver.callCount("createPage")).isZero();
	}

	@Test
	void anotherErrorIsNoReasonToFallBack() {
		this.heap = new Heap(placement("paged", LIMIT), LIMIT, () -> placement("segmented", LIMIT));
		this.driver.failNext("reserveAddresses", 999);
		assertThatExceptionOfType(CudaDriverException.class).isThrownBy(() -> take(MIB));
		take(MIB);
		assertThat(this.heap.placement()).isInstanceOf(PagedPlacement.class);
	}

	@Test
	void withNoFallbackTheErrorSaysWhatToDo() {
		this.driver.limitAddressSpace(LIMIT);
		start("paged", LIMIT);
		assertThatExceptionOfType(CudaUnavailableException.class).isThrownBy(() -> take(MIB))
			.withMessageContainingAll("198 MiB of addresses", "ulimit -v", "segmented")
			.withCauseInstanceOf(CudaDriverException.class);
	}

}
