// Runs whose outputs stay on the device. The Java binding has no OrtIoBinding, so its ordinary run is made through one
// here, and it still converts the names, the values and the errors.
#include <algorithm>
#include <vector>

#include "jvm.h"
#include "ort.h"

namespace cudapool {
namespace {

struct Places {
  int device;
  // For each output of the run.
  std::vector<jboolean> on_device;
};

thread_local Places* places;

void* bind_and_run(void* binding, void* session, void* options, const char* const* output_names, size_t output_count,
                   void** outputs) {
  if (output_count != places->on_device.size()) throw std::logic_error("The run has other outputs than were bound.");
  for (size_t i = 0; i < output_count; i++) {
    bool cuda = places->on_device[i];
    check(kBindOutputToDevice, binding, output_names[i], memory_info(cuda, cuda ? places->device : 0).get());
  }
  if (void* status = call<void*>(kRunWithBinding, session, options, binding)) return status;
  void *allocator = nullptr, **values = nullptr;
  size_t count = 0;
  check(kGetDefaultAllocator, &allocator);
  // In the order of their binding.
  check(kGetBoundOutputValues, binding, allocator, &values, &count);
  std::copy_n(values, std::min(count, output_count), outputs);
  Owned<kReleaseStatus>{call<void*>(kAllocatorFree, allocator, values)};
  return nullptr;
}

}  // namespace

bool binds_outputs() { return places; }

void* run_bound(void* session, void* options, const char* const* input_names, void* const* inputs, size_t input_count,
                const char* const* output_names, size_t output_count, void** outputs) noexcept {
  constexpr int kFail = 1;
  try {
    void* binding = nullptr;
    check(kCreateIoBinding, session, &binding);
    Owned<kReleaseIoBinding> owned{binding};
    for (size_t i = 0; i < input_count; i++) {
      if (void* status = call<void*>(kBindInput, binding, input_names[i], inputs[i])) return status;
    }
    return bind_and_run(binding, session, options, output_names, output_count, outputs);
  } catch (const std::exception& failure) {
    return call<void*>(kCreateStatus, kFail, failure.what());
  }
}

}  // namespace cudapool

using namespace cudapool;

NATIVE(void, OrtBridge_setBinding)(JNIEnv* env, jclass, jint device, jbooleanArray on_device) {
  delete places;
  places = nullptr;
  if (!on_device) return;
  guarded(env, [&] {
    jsize count = env->GetArrayLength(on_device);
    places = new Places{device, std::vector<jboolean>(static_cast<size_t>(count))};
    env->GetBooleanArrayRegion(on_device, 0, count, places->on_device.data());
  });
}
