package io.cudapool;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.Grid;
import io.cudapool.driver.KernelTwin;
import io.cudapool.error.CudaDriverException;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import io.cudapool.support.TestKernels;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

/**
 * Kernels as compilers emit them: structures, launch bounds and much shared memory.
 */
class KernelLaunchTests {

	private static final String HEADER = ".version 6.3\n.target sm_75\n.address_size 64\n";

	private static final Grid ONE = Grid.of(1, 1);

	private static final KernelTwin NOTHING = (launch) -> {
	};

	private static final CudaKernel UNPACK = compiled("unpack", (launch) -> {
		ByteBuffer odd = launch.bytesArgument(0);
		ByteBuffer large = launch.bytesArgument(2);
		launch.write(launch.longArgument(1), words(odd.get(0) & 0xFF, odd.get(odd.limit() - 1) & 0xFF, large.getInt(0),
				large.getInt(large.limit() - 4), launch.intArgument(3)));
	});

	private static final CudaKernel ADJUST = compiled("adjust", (launch) -> {
		ByteBuffer by = launch.bytesArgument(0);
		ByteBuffer value = launch.read(launch.longArgument(1), 4);
		launch.write(launch.longArgument(1), value.putFloat(0, value.getFloat(0) * by.getFloat(0) + by.getFloat(4)));
	});

	private static final CudaKernel TILED = compiled("tiled",
			(launch) -> launch.write(launch.longArgument(0), words(launch.grid().sharedBytes())));

	@OnBothDrivers
	void structuresArePassedByValueAndCopiedAtLaunch(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * Rig.MIB); CudaScope scope = rig.pools.scope().open()) {
			byte[] odd = { (byte) 200, -1, -1, -1, -1, -1, -1, -1, -1, -1, 9 };
			ByteBuffer large = ByteBuffer.allocateDirect(1204).order(ByteOrder.LITTLE_ENDIAN);
			large.putInt(4, -3).putInt(1200, 77).position(4);
			DeviceBuffer out = scope.allocate(20);
			scope.launch(UNPACK, ONE, odd, out, large, -5);
			odd[0] = 0;
			large.putInt(4, 0);
			int[] seen = new int[5];
			out.copyTo(seen);
			assertThat(seen).containsExactly(200, 9, -3, 77, -5);
			assertThat(large.position()).isEqualTo(4);
		}
	}

	@OnBothDrivers
	void aStructureTakesNeitherABufferNorAnotherSize(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * Rig.MIB); CudaScope scope = rig.pools.scope().open()) {
			DeviceBuffer value = scope.upload(new float[] { 10 });
			for (Object wrong : List.of(scope.upload(new float[] { 2, 3 }), new byte[7], ByteBuffer.allocate(9))) {
				assertThatIllegalArgumentException().isThrownBy(() -> scope.launch(ADJUST, ONE, wrong, value))
					.withMessageContainingAll("Argument 0", "a structure of 8 bytes", "make the kernel take a pointer");
			}
			ByteBuffer by = words(Float.floatToIntBits(2), Float.floatToIntBits(3));
			assertThatIllegalArgumentException().isThrownBy(() -> scope.launch(ADJUST, ONE, by, new byte[8]))
				.withMessageContainingAll("Argument 1", "pointer");
			assertThatIllegalArgumentException().isThrownBy(() -> scope.launch(ADJUST, ONE, by))
				.withMessageContaining("takes 2 arguments");
			scope.launch(ADJUST, ONE, by, value);
			assertThat(Float.intBitsToFloat(Rig.word(value))).isEqualTo(23);
		}
	}

	@Test
	void pointersOfEverySpellingTakeBuffersAndSmallStructuresTakeNumbers() {
		long[] seen = new long[4];
		CudaKernel kernel = CudaKernel
			.fromPtx(HEADER + ".visible .entry k(.param .u64 a, .param .b64 b, .param .u64 .ptr .global .align 4 c,"
					+ " .param .align 2 .b8 half[2]) { ret; }", "k")
			.withTwin((launch) -> Arrays.setAll(seen, launch::longArgument));
		try (Rig rig = Rig.simulated(64 * Rig.MIB); CudaScope scope = rig.pools.scope().open()) {
			DeviceBuffer buffer = scope.allocate(4);
			scope.launch(kernel, ONE, buffer, buffer, buffer, (short) 0x3C00);
			scope.stream().synchronize();
			assertThat(seen).containsExactly(buffer.address(), buffer.address(), buffer.address(), 0x3C00);
		}
	}

	@OnBothDrivers
	void sharedMemoryGoesUpToTheCardsLimit(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * Rig.MIB); CudaScope scope = rig.pools.scope().open()) {
			DeviceBuffer out = scope.allocate(4);
			String refusal = refusal(scope, TILED, ONE.withSharedBytes(1 << 20), out, 4);
			int most = Integer.parseInt(refusal.replaceAll(".* (\\d+) bytes of dynamic shared memory.*", "$1"));
			assertThat(most).isGreaterThanOrEqualTo(64 * 1024);
			for (int bytes : new int[] { 48 * 1024, 48 * 1024 + 4, most, 1024 }) {
				scope.launch(TILED, ONE.withSharedBytes(bytes), out, bytes);
				assertThat(Rig.word(out)).isEqualTo(bytes);
			}
			assertThat(refusal(scope, TILED, ONE.withSharedBytes(most + 1), out, 4)).contains("not " + (most + 1));
		}
	}

	@OnBothDrivers
	void launchBoundsLimitTheProductOfTheThreads(CudaDriver driver) {
		CudaKernel bounded = compiled("bounded", NOTHING);
		try (Rig rig = Rig.of(driver, 64 * Rig.MIB); CudaScope scope = rig.pools.scope().open()) {
			scope.launch(bounded, block(128, 1, 1));
			scope.launch(bounded, block(8, 8, 2));
			assertThat(refusal(scope, bounded, block(43, 3, 1))).contains("128 threads", ".maxntid", "43 x 3 x 1");
		}
	}

	@OnBothDrivers
	void aRequiredBlockMustMatchInEachDimension(CudaDriver driver) {
		String ptx = HEADER + ".visible .entry loose() { ret; }\n.visible .entry fixed() .reqntid 32, 4 { ret; }\n";
		CudaKernel fixed = CudaKernel.fromPtx(ptx, "fixed").withTwin(NOTHING);
		try (Rig rig = Rig.of(driver, 64 * Rig.MIB); CudaScope scope = rig.pools.scope().open()) {
			scope.launch(fixed, block(32, 4, 1));
			scope.launch(CudaKernel.fromPtx(ptx, "loose").withTwin(NOTHING), block(256, 1, 1));
			for (Grid grid : List.of(block(128, 1, 1), block(32, 2, 1), block(32, 4, 2))) {
				assertThat(refusal(scope, fixed, grid)).contains("32 x 4 x 1", ".reqntid");
			}
		}
	}

	@OnBothDrivers
	void aGridThatTheDeviceForbidsIsRefusedWithTheCause(CudaDriver driver) {
		int huge = Integer.MAX_VALUE;
		try (Rig rig = Rig.of(driver, 64 * Rig.MIB); CudaScope scope = rig.pools.scope().open()) {
			assertThat(refusal(scope, Rig.SPIN, block(1025, 1, 1), 0L)).contains("1024 threads in a block");
			assertThat(refusal(scope, Rig.SPIN, block(huge, huge, huge), 0L)).contains("1024 threads in a block");
			assertThat(refusal(scope, Rig.SPIN, block(1, 1, 65), 0L)).contains("64 threads in z");
			assertThat(refusal(scope, Rig.SPIN, new Grid(1, 65_536, 1, 1, 1, 1, 0), 0L)).contains("65535 blocks");
			assertThat(refusal(scope, Rig.SPIN, new Grid(1, 1, 65_536, 1, 1, 1, 0), 0L)).contains("65535 blocks");
			scope.launch(Rig.SPIN, block(16, 1, 64), 0L);
		}
	}

	@Test
	void aCubinAndAFatbinAreNamed() {
		assertThatIllegalArgumentException().isThrownBy(() -> CudaKernel.fromPtx("\177ELF\2\1\1\0.text.fill", "fill"))
			.withMessageContainingAll("cubin", "nvcc -ptx");
		byte[] magic = HexFormat.of().parseHex("50ed55ba01001000");
		for (Charset charset : List.of(StandardCharsets.UTF_8, StandardCharsets.ISO_8859_1)) {
			String fatbin = new String(magic, charset) + TestKernels.PTX;
			assertThatIllegalArgumentException().isThrownBy(() -> CudaKernel.fromPtx(fatbin, "fill"))
				.withMessageContainingAll("fatbin", "nvcc -ptx");
		}
	}

	@Test
	void aKernelIsLookedUpOnceInEachContext() {
		for (int round = 0; round < 2; round++) {
			try (Rig rig = Rig.simulated(64 * Rig.MIB); CudaScope scope = rig.pools.scope().open()) {
				for (int i = 0; i < 3; i++) {
					scope.launch(Rig.SPIN, ONE.withSharedBytes(60_000), 0L);
				}
				assertThat(List.of("loadModule", "function", "kernelLimits", "allowSharedMemory"))
					.allSatisfy((call) -> assertThat(rig.simulator().callCount(call)).isOne());
			}
		}
	}

	private static String refusal(CudaScope scope, CudaKernel kernel, Grid grid, Object... arguments) {
		return assertThatExceptionOfType(CudaDriverException.class)
			.isThrownBy(() -> scope.launch(kernel, grid, arguments))
			.satisfies((ex) -> assertThat(ex.code()).isEqualTo(Cuda.ERROR_INVALID_VALUE))
			.actual()
			.getMessage();
	}

	private static Grid block(int x, int y, int z) {
		return new Grid(1, 1, 1, x, y, z, 0);
	}

	private static CudaKernel compiled(String name, KernelTwin twin) {
		return CudaKernel.fromResource(TestKernels.class, "launch-kernels.ptx", name).withTwin(twin);
	}

	private static ByteBuffer words(int... values) {
		ByteBuffer bytes = ByteBuffer.allocate(4 * values.length).order(ByteOrder.LITTLE_ENDIAN);
		bytes.asIntBuffer().put(values);
		return bytes;
	}

}
