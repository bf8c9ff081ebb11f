// ONNX Runtime's C API, which is a table of functions that only ever grows at its end.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>

namespace cudapool {

// The first version that has every slot below.
constexpr uint32_t kApiVersion = 23;

enum Slot {
  kCreateStatus = 0,
  kGetErrorCode = 1,
  kGetErrorMessage = 2,
  kCreateEnv = 3,
  kCreateSession = 7,
  kCreateSessionFromArray = 8,
  kRun = 9,
  kCreateSessionOptions = 10,
  kCloneSessionOptions = 12,
  kSetExecutionMode = 13,
  kEnableMemPattern = 16,
  kDisableMemPattern = 17,
  kRegisterCustomOpsLibrary = 29,
  kCreateRunOptions = 39,
  kSetRunVerbosity = 40,
  kSetRunSeverity = 41,
  kSetRunTag = 42,
  kSetTerminate = 46,
  kUnsetTerminate = 47,
  kCreateTensor = 48,
  kCreateTensorWithData = 49,
  kIsTensor = 50,
  kGetTensorData = 51,
  kGetElementType = 60,
  kGetRank = 61,
  kGetDimensions = 62,
  kGetTensorInfo = 65,
  kCreateMemoryInfo = 68,
  kAllocatorFree = 76,
  kGetDefaultAllocator = 78,
  kReleaseStatus = 93,
  kReleaseMemoryInfo = 94,
  kReleaseSession = 95,
  kReleaseValue = 96,
  kReleaseRunOptions = 97,
  kReleaseTensorInfo = 99,
  kReleaseSessionOptions = 100,
  kDisablePerSessionThreads = 120,
  kAddSessionConfigEntry = 130,
  kRunWithBinding = 133,
  kCreateIoBinding = 134,
  kReleaseIoBinding = 135,
  kBindInput = 136,
  kBindOutputToDevice = 138,
  kGetBoundOutputValues = 140,
  kAddInitializer = 150,
  kAppendOpenVino = 154,
  kAddRunConfigEntry = 165,
  kAppendTensorRt = 170,
  kRegisterAllocator = 176,
  kUnregisterAllocator = 177,
  kGetTensorMemoryInfo = 194,
  kAppendCuda = 204,
  kGetCudaOptions = 207,
  kAddExternalInitializers = 210,
  kAppendNamedProvider = 216,
  kMemoryInfoGetDeviceType = 225,
  kRegisterCustomOpsFunction = 229,
  kGetSessionConfigEntry = 238,
  kAddLoraAdapter = 283,
  kAppendProviderDevices = 304,
  kGetTensorBytes = 318,
  kMemoryInfoGetDeviceMemType = 321,
  kSessionGetMemoryInfoForInputs = 380,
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

Owned<kReleaseMemoryInfo> memory_info(bool cuda, int device);

// False for host memory, pinned or not.
bool is_device_only(void* memory_info);

// Whether the calling thread's runs leave outputs on a device.
bool binds_outputs();

// Makes such a run, with the arguments of kRun, and returns its status.
void* run_bound(void* session, void* options, const char* const* input_names, void* const* inputs, size_t input_count,
                const char* const* output_names, size_t output_count, void** outputs) noexcept;

// Whether the calling thread makes one of the pool's own calls, which the table's stand-ins let through.
bool is_own_call();

// Whether any allocator of the pool's is registered.
bool has_allocator();

}  // namespace cudapool
