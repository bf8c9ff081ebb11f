// The driver's allocators, and finding a peer by its name.
#include <dlfcn.h>

#include <cstdint>

#include "peer.h"
#include "support.h"

namespace {

struct DriverPool : Peer {
  CUmemoryPool pool;
  explicit DriverPool(size_t limit) {
    CUmemPoolProps props{};
    props.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    props.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    props.maxSize = limit;
    cuuint64_t keep_everything = UINT64_MAX;
    CHECK_CUDA(cuMemPoolCreate(&pool, &props));
    CHECK_CUDA(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_everything));
  }
  ~DriverPool() override {
    cuCtxSynchronize();
    cuMemPoolTrimTo(pool, 0);
    cuMemPoolDestroy(pool);
  }
  void* allocate(size_t size, CUstream stream) override {
    CUdeviceptr address;
    return cuMemAllocFromPoolAsync(&address, size, pool, stream) ? nullptr : (void*)address;
  }
  void free(void* address, size_t, CUstream stream) override { cuMemFreeAsync((CUdeviceptr)address, stream); }
  size_t peak_reserved() override {
    cuuint64_t bytes;
    CHECK_CUDA(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &bytes));
    return bytes;
  }
};

struct NoPool : Peer {
  void* allocate(size_t size, CUstream) override {
    CUdeviceptr address;
    return cuMemAlloc(&address, size) ? nullptr : (void*)address;
  }
  void free(void* address, size_t, CUstream) override { cuMemFree((CUdeviceptr)address); }
  size_t peak_reserved() override { return 0; }
};

}  // namespace

std::unique_ptr<Peer> open_peer(std::string const& name, size_t limit) {
  if (name == "driver-pool") return std::make_unique<DriverPool>(limit);
  if (name == "cumemalloc") return std::make_unique<NoPool>();
#ifdef WITH_TORCH
  if (name == "torch") return open_torch(limit);
#else
  if (name == "torch") fail("This program was built without PyTorch. Install it and run again.");
#endif
  void* library = dlopen(name.c_str(), RTLD_NOW);
  void* make_peer = library ? dlsym(library, "make_peer") : nullptr;
  if (!make_peer) fail(name + " is neither an allocator nor a library that exports make_peer.");
  return std::unique_ptr<Peer>(reinterpret_cast<Peer* (*)(size_t)>(make_peer)(limit));
}
