package io.cudapool.guest.onnx;

import java.util.stream.IntStream;

import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

class PeakEstimatorTests {

	private final PeakEstimator needs = new PeakEstimator();

	@Test
	void theNeedFollowsTheSizeOfTheInputs() {
		assertThat(this.needs.expected(100)).isZero();
		this.needs.note(100, 1_000);
		assertThat(this.needs.expected(400)).isEqualTo(4_000);
		this.needs.note(100_100, 10_001_000);
		assertThat(this.needs.expected(100)).isEqualTo(1_000);
		assertThat(this.needs.expected(50_100)).isEqualTo(5_001_000);
		assertThat(this.needs.expected(10)).isEqualTo(100);
	}

	@Test
	void aLargerNeedCountsAtOnceAndIsForgottenInTime() {
		this.needs.note(100, 1_000);
		this.needs.note(100, 9_000);
		this.needs.noteAtLeast(100, 10);
		assertThat(this.needs.expected(100)).isEqualTo(9_000);
		this.needs.note(100, 1_000);
		assertThat(this.needs.expected(100)).isEqualTo(8_500);
		IntStream.range(0, 200).forEach((i) -> this.needs.note(100, 1_000));
		assertThat(this.needs.expected(100)).isEqualTo(1_000);
	}

}
