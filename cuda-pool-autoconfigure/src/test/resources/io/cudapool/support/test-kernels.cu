// The kernels of TestKernels. After a change, regenerate test-kernels.ptx in this folder:
//
//   nvcc -ptx -arch=compute_75 test-kernels.cu -o - \
//     | sed -e '/^\/\//d' -e 's/^\.version .*/.version 3.1/' -e 's/^\.target .*/.target sm_30/' \
//     | cat -s > test-kernels.ptx
//   ptxas -arch=sm_90 test-kernels.ptx -o /dev/null
//
// nvcc stamps its own PTX version, which older drivers refuse. The sed lowers the version and the target to
// what %globaltimer needs, and ptxas checks that no instruction needs more.

typedef unsigned long long u64;

// This thread's position among all the threads of a grid of any shape.
__device__ static u64 threadIndex() {
	u64 block = ((u64) blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
	return ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

__device__ static u64 threadCount() {
	return (u64) gridDim.x * gridDim.y * gridDim.z * blockDim.x * blockDim.y * blockDim.z;
}

__device__ static u64 now() {
	u64 nanos;
	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos));
	return nanos;
}

// One thread waits, so the time does not depend on the grid.
extern "C" __global__ void spin(u64 nanos) {
	if (threadIndex() == 0) {
		u64 start = now();
		while (now() - start < nanos) {
		}
	}
}

extern "C" __global__ void fill(unsigned *data, u64 words, unsigned seed) {
	for (u64 i = threadIndex(); i < words; i += threadCount()) {
		data[i] = seed + (unsigned) i;
	}
}

extern "C" __global__ void check(const unsigned *data, u64 words, unsigned seed, int *errors) {
	for (u64 i = threadIndex(); i < words; i += threadCount()) {
		if (data[i] != seed + (unsigned) i) {
			atomicAdd(errors, 1);
		}
	}
}

extern "C" __global__ void increment(unsigned *data, u64 words) {
	for (u64 i = threadIndex(); i < words; i += threadCount()) {
		data[i]++;
	}
}

// Stores to the first page, which is never mapped.
extern "C" __global__ void fault() {
	asm volatile("st.global.u32 [%0], %1;" : : "l"(256ULL), "r"(1) : "memory");
}
