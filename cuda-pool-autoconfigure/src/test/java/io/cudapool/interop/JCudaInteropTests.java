package io.cudapool.interop;

import java.util.function.IntSupplier;

import io.cudapool.CudaPools;
import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.DriverMemoryPool;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.jcuda.JCudaHandles;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.OnGpu;
import io.cudapool.support.Rig;
import io.cudapool.support.TestKernels;
import jcuda.Pointer;
import jcuda.driver.CUfunction;
import jcuda.driver.CUmodule;
import jcuda.driver.JCudaDriver;
import jcuda.runtime.JCuda;
import jcuda.runtime.cudaStream_t;
import org.bytedeco.cuda.cublas.cublasContext;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.cublas;
import org.bytedeco.javacpp.FloatPointer;
import org.bytedeco.javacpp.Loader;
import org.junit.jupiter.api.Assumptions;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

class JCudaInteropTests {

	@OnBothDrivers
	void pointersAndStreamsCarryThePoolsHandlesWhileTheyAreOpen(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			CudaStream stream = rig.pool.createStream();
			DeviceBuffer buffer = rig.pool.allocate(stream, 64);
			assertThat(JCudaHandles.addressOf(JCudaInterop.toDevicePointer(buffer))).isEqualTo(buffer.address());
			assertThat(JCudaHandles.addressOf(JCudaInterop.toPointer(buffer.slice(8, 8))))
				.isEqualTo(buffer.address() + 8);
			assertThat(JCudaHandles.handleOf(JCudaInterop.toStream(stream))).isEqualTo(stream.handle());
			assertThat(JCudaHandles.handleOf(JCudaInterop.toRuntimeStream(stream))).isEqualTo(stream.handle());
			buffer.close();
			stream.close();
			assertThatIllegalStateException().isThrownBy(() -> JCudaInterop.toKernelArgument(buffer));
			assertThatIllegalStateException().isThrownBy(() -> JCudaInterop.toStream(stream));
		}
	}

	@OnBothDrivers
	void wrapsAnotherLibrarysMemoryAndStreamWithoutOwningThem(CudaDriver driver) {
		DriverCalls calls = driver.calls();
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			long address = rig.pool.withContext(() -> calls.allocate(64));
			long handle = rig.pool.withContext(calls::createStream);
			try (CudaStream stream = JCudaInterop.borrowStream(rig.pool, JCudaHandles.toStream(handle));
					DeviceBuffer wrapped = JCudaInterop.wrap(stream, JCudaHandles.toPointer(address).withByteOffset(8),
							8)) {
				Rig.fill(stream, wrapped, 5);
				assertThatIllegalArgumentException()
					.isThrownBy(() -> JCudaInterop.wrap(stream, Pointer.to(new int[2]), 8));
			}
			try (DeviceBuffer again = rig.pool.wrap(rig.pool.defaultStream(), address + 12, 4)) {
				assertThat(Rig.word(again)).isEqualTo(6);
			}
			assertThat(rig.pool.stats().reservedBytes()).isZero();
			assertThat(JCudaInterop.borrowStream(rig.pool, (cudaStream_t) null)).isSameAs(rig.pool.defaultStream());
			succeed(rig.pool, () -> {
				calls.destroyStream(handle);
				calls.free(address);
				return 0;
			});
		}
	}

	@OnBothDrivers
	void addsADeviceOnTheCallersContext(CudaDriver driver) {
		long context = driver.calls().createContext(0);
		try (CudaPools pools = CudaPools.builder(driver).build()) {
			DevicePool pool = JCudaInterop.addDevice(pools, 0, Rig.limited(64 * MIB), JCudaHandles.toContext(context));
			assertThat(JCudaHandles.handleOf(JCudaInterop.toContext(pool))).isEqualTo(context);
			assertThat(Rig.word(pool.allocate(4).copyFrom(new int[] { 3 }))).isEqualTo(3);
		}
		finally {
			driver.calls().destroyContext(context);
		}
	}

	@OnBothDrivers
	void lendsAndBorrowsAMemoryPool(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				DriverMemoryPool owner = DriverMemoryPool.create(rig.pool);
				DriverMemoryPool borrowed = JCudaInterop.borrowMemoryPool(rig.pool, JCudaInterop.toMemoryPool(owner))) {
			borrowed.setReleaseThreshold(MIB);
			assertThat(owner.releaseThresholdBytes()).isEqualTo(MIB);
		}
	}

	@OnGpu
	void jcudaLaunchesAKernelOnPoolMemory(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				CudaStream stream = rig.pool.createStream();
				DeviceBuffer buffer = rig.pool.allocate(stream, 4).copyFrom(new int[] { 41 })) {
			CUmodule module = new CUmodule();
			CUfunction function = new CUfunction();
			Pointer parameters = Pointer.to(JCudaInterop.toKernelArgument(buffer), Pointer.to(new long[] { 1 }));
			succeed(rig.pool, () -> JCudaDriver.cuModuleLoadData(module, TestKernels.PTX));
			succeed(rig.pool, () -> JCudaDriver.cuModuleGetFunction(function, module, "increment"));
			succeed(rig.pool, () -> JCudaDriver.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0,
					JCudaInterop.toStream(stream), parameters, null));
			assertThat(Rig.word(buffer)).isEqualTo(42);
			succeed(rig.pool, () -> JCudaDriver.cuModuleUnload(module));
		}
	}

	@OnGpu
	void theRuntimeApiUsesPoolMemoryAndLendsItsOwn(CudaDriver driver) {
		assumeLoads("JCuda's runtime API", JCuda::initialize);
		try (Rig rig = Rig.of(driver, 64 * MIB);
				CudaStream stream = rig.pool.createStream();
				DeviceBuffer buffer = rig.pool.allocate(stream, 4)) {
			succeed(rig.pool, () -> JCuda.cudaMemsetAsync(JCudaInterop.toPointer(buffer), 7, buffer.sizeBytes(),
					JCudaInterop.toRuntimeStream(stream)));
			Pointer theirs = new Pointer();
			cudaStream_t theirStream = new cudaStream_t();
			succeed(rig.pool, () -> JCuda.cudaMalloc(theirs, 4));
			succeed(rig.pool, () -> JCuda.cudaStreamCreate(theirStream));
			try (CudaStream borrowed = JCudaInterop.borrowStream(rig.pool, theirStream);
					DeviceBuffer wrapped = JCudaInterop.wrap(borrowed, theirs, 4)) {
				assertThat(Rig.word(wrapped.copyFrom(buffer))).isEqualTo(0x07070707);
			}
			succeed(rig.pool, () -> JCuda.cudaStreamDestroy(theirStream));
			succeed(rig.pool, () -> JCuda.cudaFree(theirs));
		}
	}

	@OnGpu
	void cublasMultipliesPoolMemoryWithItsWorkspaceFromThePool(CudaDriver driver) {
		assumeLoads("cuBLAS", () -> Loader.load(cublas.class));
		try (Rig rig = Rig.of(driver, 128 * MIB);
				CudaStream stream = rig.pool.createStream();
				DeviceBuffer a = rig.pool.allocate(stream, 24).copyFrom(new float[] { 1, 2, 3, 4, 5, 6 });
				DeviceBuffer b = rig.pool.allocate(stream, 24).copyFrom(new float[] { 7, 8, 9, 10, 11, 12 });
				DeviceBuffer c = rig.pool.allocate(stream, 16);
				DeviceBuffer workspace = rig.pool.allocate(stream, 32 * MIB);
				FloatPointer one = new FloatPointer(new float[] { 1 });
				FloatPointer zero = new FloatPointer(new float[] { 0 })) {
			cublasContext blas = new cublasContext();
			succeed(rig.pool, () -> cublas.cublasCreate_v2(blas));
			succeed(rig.pool, () -> cublas.cublasSetStream_v2(blas, new CUstream_st(new Address(stream.handle()))));
			succeed(rig.pool,
					() -> cublas.cublasSetWorkspace_v2(blas, new Address(workspace.address()), workspace.sizeBytes()));
			succeed(rig.pool, () -> cublas.cublasSgemm_v2(blas, cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_N, 2, 2, 3, one,
					new Address(a.address()), 2, new Address(b.address()), 3, zero, new Address(c.address()), 2));
			float[] product = new float[4];
			c.copyTo(product);
			succeed(rig.pool, () -> cublas.cublasDestroy_v2(blas));
			assertThat(product).containsExactly(76, 100, 103, 136);
		}
	}

	private static void succeed(DevicePool pool, IntSupplier call) {
		int status = pool.withContext(call::getAsInt);
		assertThat(status).as("the call's status").isZero();
	}

	private static void assumeLoads(String library, Runnable load) {
		try {
			load.run();
		}
		catch (LinkageError ex) {
			String message = "The natives of " + library + " do not load: " + ex.getMessage();
			System.out.println(message);
			Assumptions.abort(message);
		}
	}

	private static final class Address extends FloatPointer {

		Address(long value) {
			this.address = value;
		}

	}

}
