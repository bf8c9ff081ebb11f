// The driver's pool, and finding a peer by its name.
#include <cstdint>

#include "peer.h"
#include "support.h"

namespace {

struct DriverPool : Peer {
  CUmemoryPool pool;
  DriverPool() {
    CUmemPoolProps props{};
    props.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    props.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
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

}  // namespace

std::unique_ptr<Peer> open_peer(std::string const& name) {
  if (name == "driver-pool") return std::make_unique<DriverPool>();
#ifdef WITH_TORCH
  if (name == "torch") return open_torch();
#else
  if (name == "torch") fail("This program was built without PyTorch. Install it and run again.");
#endif
  fail(name + " is not torch or driver-pool.");
}
