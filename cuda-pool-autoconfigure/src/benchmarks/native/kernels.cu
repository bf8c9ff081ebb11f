// The same kernels as the Java side takes from test-kernels.cu, launched as a user of the CUDA runtime would.
#include <cuda.h>

__global__ void increment(unsigned* words, size_t count) {
  size_t stride = size_t(gridDim.x) * blockDim.x;
  for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride) words[i]++;
}

__global__ void spin(long long nanos) {
  long long start, now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  while (now - start < nanos);
}

void launch_increment(CUstream stream, void* words, size_t count) {
  increment<<<unsigned((count + 255) / 256), 256, 0, stream>>>(static_cast<unsigned*>(words), count);
}

void launch_spin(CUstream stream, long long nanos) { spin<<<1, 1, 0, stream>>>(nanos); }
