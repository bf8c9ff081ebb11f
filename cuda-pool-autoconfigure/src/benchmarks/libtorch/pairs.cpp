// Times allocate-and-free pairs of 1 MiB from C++, in a process where PyTorch has started CUDA.
#include <c10/cuda/CUDACachingAllocator.h>

#include <chrono>
#include <cstdio>

namespace {

constexpr size_t kBytes = 1 << 20;

// Nanoseconds a pair, or -1 after a failure.
template <class Pair>
double time_pairs(long count, Pair pair) {
  try {
    auto start = std::chrono::steady_clock::now();
    for (long i = 0; i < count; i++) pair();
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / count;
  } catch (const std::exception& failure) {
    fprintf(stderr, "%s\n", failure.what());
    return -1;
  }
}

}  // namespace

// Through whichever allocator libtorch has.
extern "C" double libtorch_pairs(long count, cudaStream_t stream) {
  namespace allocator = c10::cuda::CUDACachingAllocator;
  return time_pairs(count, [=] { allocator::raw_delete(allocator::raw_alloc_with_stream(kBytes, stream)); });
}

extern "C" double bridge_pairs(long count, cudaStream_t stream, void* (*allocate)(size_t, int, cudaStream_t),
                               void (*release)(void*, size_t, int, cudaStream_t)) {
  return time_pairs(count, [=] { release(allocate(kBytes, 0, stream), kBytes, 0, stream); });
}
