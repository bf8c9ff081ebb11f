package io.cudapool.sample;

import java.util.Random;

import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.test.CudaPoolTest;
import io.cudapool.test.SimulatedGpu;
import org.junit.jupiter.api.Test;

import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.context.annotation.Import;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

/** The slice also fails any of these that leaves a buffer open. */
@CudaPoolTest(properties = "cuda.pool.acquire-timeout=0")
@Import(Blur.class)
class BlurTests {

	@Autowired
	private Blur blur;

	@Autowired
	private SimulatedGpu gpu;

	@Test
	void spreadsAPointIntoABell() {
		int[] line = { 0xff000000, 0xff000000, 0xff0000ff, 0xff000000, 0xff000000 };
		// 255 x exp(-d * d / 2), over the sum of the five weights.
		int[] bell = { 0xff000000 + 14, 0xff000000 + 62, 0xff000000 + 103, 0xff000000 + 62, 0xff000000 + 14 };
		assertThat(this.blur.apply(line, 5, 1, 2)).isEqualTo(bell);
		assertThat(this.blur.apply(line, 1, 5, 2)).isEqualTo(bell);
	}

	@Test
	void invisibleColoursDoNotBleed() {
		int[] blurred = this.blur.apply(new int[] { 0xffff0000, 0x0000ff00 }, 2, 1, 4);
		assertThat(new int[] { blurred[0] & 0xffffff, blurred[1] & 0xffffff }).containsOnly(0xff0000);
	}

	@Test
	void worksAgainAfterRunningOutOfMemory() {
		int[] pixels = new Random(1).ints(600).toArray();
		int[] expected = this.blur.apply(pixels, 30, 20, 3);
		this.gpu.injectOutOfMemory(0);
		assertThatExceptionOfType(CudaOutOfMemoryException.class).isThrownBy(() -> this.blur.apply(pixels, 30, 20, 3));
		this.gpu.restoreMemory(0);
		assertThat(this.blur.apply(pixels, 30, 20, 3)).isEqualTo(expected);
	}

	@Test
	void refusesALaunchThatWouldOverrunABuffer(@Autowired CudaPools pools) {
		try (DeviceBuffer image = pools.allocate(0, 400); DeviceBuffer scratch = pools.allocate(0, 1599)) {
			assertThatIllegalArgumentException()
				.isThrownBy(() -> Blur.launch(image.stream(), image, scratch, image, 10, 10, 1));
			assertThatIllegalArgumentException()
				.isThrownBy(() -> Blur.launch(image.stream(), image, scratch, image, 1, 1, Blur.MAX_RADIUS + 1));
		}
	}

}
