package io.cudapool.driver.jcuda;

import java.nio.ByteBuffer;

import jcuda.Pointer;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUstream;
import jcuda.runtime.cudaStream_t;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

class JCudaHandlesTests {

	private static final long HANDLE = 0x7f12_3456_7800L;

	@Test
	void anAddressIncludesTheByteOffset() {
		assertThat(JCudaHandles.addressOf(JCudaHandles.toDevicePointer(HANDLE).withByteOffset(8)))
			.isEqualTo(HANDLE + 8);
		assertThat(JCudaHandles.addressOf(JCudaHandles.toPointer(HANDLE).withByteOffset(8))).isEqualTo(HANDLE + 8);
		assertThat(JCudaHandles.addressOf(new CUdeviceptr().withByteOffset(HANDLE))).isEqualTo(HANDLE);
	}

	@Test
	void refusesAPointerToJavaMemory() {
		for (Pointer pointer : new Pointer[] { Pointer.to(new int[1]), Pointer.to(ByteBuffer.allocateDirect(4)),
				Pointer.to(new CUdeviceptr()) }) {
			assertThatIllegalArgumentException().isThrownBy(() -> JCudaHandles.addressOf(pointer));
		}
	}

	@Test
	void streamsAgreeWithJCudasOwnConversions() {
		assertThat(JCudaHandles.handleOf(new cudaStream_t(JCudaHandles.toStream(HANDLE)))).isEqualTo(HANDLE);
		assertThat(JCudaHandles.handleOf(new CUstream(JCudaHandles.toRuntimeStream(HANDLE)))).isEqualTo(HANDLE);
		assertThat(JCudaHandles.handleOf((CUstream) null)).isZero();
		assertThat(JCudaHandles.handleOf((cudaStream_t) null)).isZero();
	}

	@Test
	void contextsAndPoolsKeepTheirHandles() {
		assertThat(JCudaHandles.handleOf(JCudaHandles.toContext(HANDLE))).isEqualTo(HANDLE);
		assertThat(JCudaHandles.handleOf(JCudaHandles.toMemoryPool(HANDLE))).isEqualTo(HANDLE);
	}

}
