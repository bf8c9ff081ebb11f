package io.cudapool;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.CharBuffer;
import java.nio.FloatBuffer;
import java.util.Random;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import io.cudapool.support.TestKernels;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatIndexOutOfBoundsException;

class TransferTests {

	@OnBothDrivers
	void bytesComeBackAsTheyWent(CudaDriver driver, Staging staging) {
		try (Rig rig = new Rig(driver, Rig.limited(64 * MIB),
				(shared) -> shared.pinnedLimit(MemorySize.ofBytes(staging.limit)))) {
			for (int size : new int[] { 1, 255, 65_535, 65_536, 262_145, 1 << 20, (1 << 20) + 1, 5_000_003,
					15_000_001 }) {
				byte[] bytes = new byte[size];
				new Random(size).nextBytes(bytes);
				ByteBuffer direct = ByteBuffer.allocateDirect(size + 2).limit(size + 1).position(1);
				rig.pools.run((scope) -> {
					scope.upload(bytes).copyTo(direct);
					assertThat(direct.hasRemaining()).isFalse();
					DeviceBuffer again = scope.upload(direct.position(1));
					assertThat(ByteBuffer.wrap(scope.allocate(size).copyFrom(again).toByteArray()))
						.isEqualTo(ByteBuffer.wrap(bytes));
				});
			}
			assertThat(rig.pools.pinned().stats().usedBytes()).isZero();
			assertThat(rig.pools.pinned().stats().reservedBytes() > 0).isEqualTo(staging.limit > 0);
		}
	}

	@OnBothDrivers
	void elementsOfEveryTypeAreStoredLittleEndian(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB); CudaScope scope = rig.pools.scope().open()) {
			assertThat(scope.upload(new short[] { 0x0102 }).toByteArray()).containsExactly(2, 1);
			assertThat(scope.upload(CharBuffer.wrap("a")).toByteArray()).containsExactly(97, 0);
			assertThat(scope.upload(new int[] { 0x01020304 }).toByteArray()).containsExactly(4, 3, 2, 1);
			assertThat(scope.upload(new long[] { 1 }).toByteArray()).containsExactly(1, 0, 0, 0, 0, 0, 0, 0);
			FloatBuffer bigEndian = ByteBuffer.allocateDirect(4).order(ByteOrder.BIG_ENDIAN).asFloatBuffer();
			assertThat(Rig.word(scope.upload(bigEndian.put(0, 1f)))).isEqualTo(0x3f800000);
			double[] sent = new Random(1).doubles(300_001).toArray();
			double[] back = new double[sent.length];
			scope.upload(sent).copyTo(back);
			assertThat(back).isEqualTo(sent);
		}
	}

	@OnBothDrivers
	void slicesAreCheckedAndDieWithTheirBuffer(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			DeviceBuffer buffer = rig.pool.allocate(6).copyFrom(new byte[] { 1, 2, 3, 4, 5, 6 });
			DeviceBuffer middle = buffer.slice(1, 4).slice(1, 2);
			middle.zero().close();
			buffer.slice(0, 1).copyTo(buffer.slice(5, 1));
			assertThat(buffer.toByteArray()).containsExactly(1, 2, 0, 0, 5, 1);
			assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.slice(1, 6));
			assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.slice(Long.MAX_VALUE, 2));
			assertThatIndexOutOfBoundsException().isThrownBy(() -> middle.copyFrom(new byte[3]));
			assertThatIndexOutOfBoundsException().isThrownBy(() -> middle.copyTo(new int[1]));
			assertThatIllegalArgumentException().isThrownBy(() -> buffer.slice(0, 3).copyFrom(buffer.slice(2, 3)))
				.withMessageContaining("overlap");
			assertThatExceptionOfType(UnsupportedOperationException.class)
				.isThrownBy(() -> buffer.asReadOnly().slice(0, 1).zero());
			buffer.close();
			assertThatIllegalStateException().isThrownBy(middle::toByteArray);
			assertThatIllegalStateException().isThrownBy(middle::address);
		}
	}

	@Test
	void kernelArgumentsAreCheckedAgainstThePtx() {
		try (Rig rig = Rig.simulated(64 * MIB); CudaScope scope = rig.pools.scope().open()) {
			DeviceBuffer buffer = scope.allocate(4);
			scope.launch(Rig.FILL, Rig.GRID, buffer, 1, -5);
			assertThat(Rig.word(buffer)).isEqualTo(-5);
			assertThatIllegalArgumentException().isThrownBy(() -> scope.launch(Rig.FILL, Rig.GRID, buffer))
				.withMessageContaining("takes 3 arguments");
			for (Object wrong : new Object[] { 1.5f, 1L << 40, buffer, "text", null }) {
				assertThatIllegalArgumentException()
					.isThrownBy(() -> scope.launch(Rig.FILL, Rig.GRID, buffer, 1, wrong))
					.withMessageContaining("Argument 2");
			}
			assertThatIllegalArgumentException().isThrownBy(() -> CudaKernel.fromPtx(TestKernels.PTX, "fil"))
				.withMessageContainingAll("'fil'", "fill");
			assertThat(rig.simulator().callCount("loadModule")).isOne();
		}
	}

	@Test
	void copiesBetweenDevicesNeedNoPeerAccessButKernelsDo() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().devices(2).build(), 64 * MIB)) {
			DeviceBuffer source = rig.pools.allocate(0, 9 * MIB);
			Rig.fill(source.stream(), source, 3);
			DeviceBuffer target = rig.pools.allocate(1, 9 * MIB).copyFrom(source);
			assertThat(Rig.word(target.slice(9 * MIB - 4, 4))).isEqualTo(3 + 9 * MIB / 4 - 1);
			assertThatIllegalArgumentException().isThrownBy(() -> Rig.fill(target.stream(), source, 0))
				.withMessageContaining("peer-access");
		}
	}

	enum Staging {

		PINNED(64 * MIB), ONE_PINNED_PIECE(4 * MIB), PAGEABLE(0);

		final long limit;

		Staging(long limit) {
			this.limit = limit;
		}

	}

}
