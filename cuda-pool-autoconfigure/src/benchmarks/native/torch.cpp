// PyTorch's caching allocator, with no Python in the loop.
#include <c10/cuda/CUDACachingAllocator.h>
#include <cuda_runtime.h>

#include "peer.h"

namespace torch_cache = c10::cuda::CUDACachingAllocator;

namespace {

struct Torch : Peer {
  Torch() {
    torch_cache::init(1);
    torch_cache::resetPeakStats(0);
  }
  ~Torch() override { torch_cache::emptyCache(); }
  void* allocate(size_t size, CUstream stream) override {
    try {
      return torch_cache::raw_alloc_with_stream(size, stream);
    } catch (c10::OutOfMemoryError const&) {
      return nullptr;
    }
  }
  void free(void* address, size_t, CUstream) override { torch_cache::raw_delete(address); }
  size_t peak_reserved() override { return torch_cache::getDeviceStats(0).reserved_bytes[0].peak; }
};

}  // namespace

std::unique_ptr<Peer> open_torch() { return std::make_unique<Torch>(); }
