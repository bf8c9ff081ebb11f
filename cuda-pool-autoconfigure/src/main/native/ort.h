// ONNX Runtime's C API, which is a table of functions that only ever grows at its end.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>

namespace cudapool {

// The first version that has every slot below.
constexpr uint32_t kApiVersion = 23;

enum Slot {
  kGetErrorMessage = 2,
  kCreateEnv = 3,
  kSetTerminate = 46,
  kUnsetTerminate = 47,
  kCreateTensorWithData = 49,
  kCreateMemoryInfo = 68,
  kReleaseStatus = 93,
  kReleaseMemoryInfo = 94,
  kReleaseValue = 96,
  kReleaseRunOptions = 97,
  kRegisterAllocator = 176,
  kUnregisterAllocator = 177,
  kMemoryInfoGetDeviceType = 225,
  kMemoryInfoGetDeviceMemType = 321,
  kSessionGetMemoryInfoForOutputs = 381,
  kSyncStreamGetHandle = 384,
};

// ONNX Runtime's own table.
extern void* const* api;

template <class Result, class... Arguments>
Result call(Slot slot, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(api[slot])(arguments...);
}

template <Slot slot>
struct Release {
  void operator()(void* object) const { call<void>(slot, object); }
};

template <Slot slot>
using Owned = std::unique_ptr<void, Release<slot>>;

template <class... Arguments>
void check(Slot slot, Arguments... arguments) {
  if (Owned<kReleaseStatus> status{call<void*>(slot, arguments...)}) {
    throw std::runtime_error(call<const char*>(kGetErrorMessage, status.get()));
  }
}

}  // namespace cudapool
