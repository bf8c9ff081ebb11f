// Lets one process go back and forth between PyTorch's allocator and the pool. A tensor remembers who frees it.
#include <c10/cuda/CUDACachingAllocator.h>

namespace caching = c10::cuda::CUDACachingAllocator;

extern "C" void* current_allocator() { return caching::get(); }

extern "C" void use_allocator(caching::CUDAAllocator* allocator) {
  caching::allocator = allocator;
  if (!allocator->initialized()) allocator->init(c10::cuda::device_count());
}
