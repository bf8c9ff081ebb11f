// The allocator that ONNX Runtime is given, and the calls that its Java binding lacks.
#include "ort.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <new>
#include <stdexcept>
#include <vector>

#include "front.h"
#include "jvm.h"

namespace cudapool {

void* const* api;

namespace {

struct ApiBase {
  void* const* (*api)(uint32_t version);
  const char* (*version)();
};

// Another reference to Java's environment, of which a process has one. It is never released: ONNX Runtime's shutdown
// hook releases Java's, while other hooks may still load and run models.
void* environment;
jclass callbacks;
jmethodID allocate_method, free_method;

std::atomic<int> allocators{0};

// What a thread of the pool's is doing. Its front cache serves one allocator, and requests that name one stream.
struct Lane {
  bool entered;
  Front* front;
  jlong allocator;
  jlong stream;
  // Requests up to this size are rounded up, so that inputs of other shapes find the same blocks.
  size_t largest_rounded;
};

thread_local Lane lane;

// Eight sizes to each doubling.
size_t size_class(size_t bytes) {
  size_t step = std::max<size_t>(256, (size_t{1} << (63 - __builtin_clzl(bytes))) / 8);
  return (bytes + step - 1) & ~(step - 1);
}

// ONNX Runtime turns this into a failed call. It would crash on a null.
struct Refused : std::bad_alloc {
  explicit Refused(const std::string& message) : reason(message) {}
  const char* what() const noexcept override { return reason.what(); }
  std::runtime_error reason;
};

// It starts as version 23 of OrtAllocator does. It is never deleted: sessions and tensors may outlive its registration.
struct Allocator {
  uint32_t version = 23;
  void* (*alloc)(Allocator*, size_t) = allocate;
  void (*free)(Allocator*, void*) = release;
  const void* (*info)(const Allocator*) = [](const Allocator* self) -> const void* { return self->memory.get(); };
  void* (*reserve)(Allocator*, size_t) = allocate;
  void* stats = nullptr;
  void* (*alloc_on_stream)(Allocator*, size_t, void*) = [](Allocator* self, size_t bytes, void* stream) {
    return allocate_on(self, bytes, stream ? call<jlong>(kSyncStreamGetHandle, stream) : 0);
  };
  void* later_versions[12] = {};

  jlong id = 0;
  bool cuda = false;
  Owned<kReleaseMemoryInfo> memory;

  static void* allocate(Allocator* self, size_t bytes) { return allocate_on(self, bytes, 0); }

  static void* allocate_on(Allocator* self, size_t bytes, jlong stream) {
    if (bytes == 0) return nullptr;
    if (const Lane& own = lane; own.front && own.allocator == self->id && (stream || !self->cuda)) {
      if (bytes <= own.largest_rounded) bytes = size_class(bytes);
      if (void* kept = stream == own.stream ? take_kept(*own.front, bytes, nullptr) : nullptr) return kept;
    }
    Visit java;
    auto size = static_cast<jlong>(bytes);
    jlong address = java ? java->CallStaticLongMethod(callbacks, allocate_method, self->id, size, stream) : 0;
    if (java.failed()) throw Refused(java.failure().message);
    return reinterpret_cast<void*>(address);
  }

  static void release(Allocator* self, void* address) noexcept {
    if (!address) return;
    const Lane& own = lane;
    Freed freed = own.front && own.allocator == self->id ? keep(*own.front, address) : Freed::kForJava;
    if (freed == Freed::kKept) return;
    if (Visit java; java) {
      java->CallStaticVoidMethod(callbacks, free_method, self->id, reinterpret_cast<jlong>(address),
                                 freed == Freed::kForJavaAndFull);
    }
  }
};

}  // namespace

bool is_device_only(void* place) {
  constexpr int kGpu = 1, kDeviceOnly = 0;
  int type = 0;
  if (place) call<void>(kMemoryInfoGetDeviceType, place, &type);
  return type == kGpu && call<int>(kMemoryInfoGetDeviceMemType, place) == kDeviceOnly;
}

// The name must be a literal, because some versions keep the pointer.
Owned<kReleaseMemoryInfo> memory_info(bool cuda, int device) {
  constexpr int kDeviceAllocator = 0, kDefaultMemory = 0;
  void* info = nullptr;
  check(kCreateMemoryInfo, cuda ? "Cuda" : "Cpu", kDeviceAllocator, device, kDefaultMemory, &info);
  return Owned<kReleaseMemoryInfo>{info};
}

bool is_own_call() { return lane.entered; }

bool has_allocator() { return allocators > 0; }

}  // namespace cudapool

using namespace cudapool;

NATIVE(void, OrtBridge_find)(JNIEnv* env, jclass type) {
  guarded(env, [&] {
    void* library = loaded_library("libonnxruntime.so");
    auto entry = library ? reinterpret_cast<const ApiBase* (*)()>(dlsym(library, "OrtGetApiBase")) : nullptr;
    if (!entry) {
      throw std::runtime_error("No libonnxruntime.so is loaded in this process.");
    }
    if (!api) {
      bool bound = (allocate_method = env->GetStaticMethodID(type, "allocate", "(JJJ)J")) &&
                   (free_method = env->GetStaticMethodID(type, "free", "(JJZ)V")) &&
                   (callbacks = static_cast<jclass>(env->NewGlobalRef(type)));
      if (!bound) throw std::bad_alloc();
      api = entry()->api(kApiVersion);
    }
    if (!api) {
      throw std::runtime_error(std::string("ONNX Runtime ") + entry()->version() + " is too old for the pool. Use a newer one.");
    }
  });
}

NATIVE(void, OrtBridge_retainEnvironment)(JNIEnv* env, jclass) {
  constexpr int kLogWarnings = 2;
  guarded(env, [&] { check(kCreateEnv, kLogWarnings, "cuda-pool", &environment); });
}

NATIVE(void, OrtBridge_setLane)
(JNIEnv*, jclass, jboolean entered, jlong front, jlong allocator, jlong stream, jlong largest_rounded) {
  lane = {entered != 0, reinterpret_cast<Front*>(front), allocator, stream, static_cast<size_t>(largest_rounded)};
}

NATIVE(jlong, OrtBridge_registerAllocator)(JNIEnv* env, jclass, jboolean cuda, jint device, jlong id) {
  return guarded(env, [&] {
    auto allocator = std::make_unique<Allocator>();
    allocator->id = id;
    allocator->cuda = cuda;
    allocator->memory = memory_info(cuda, device);
    check(kRegisterAllocator, environment, allocator.get());
    allocators++;
    return reinterpret_cast<jlong>(allocator.release());
  });
}

NATIVE(void, OrtBridge_unregisterAllocator)(JNIEnv* env, jclass, jlong handle) {
  allocators--;
  guarded(env, [&] { check(kUnregisterAllocator, environment, reinterpret_cast<Allocator*>(handle)->memory.get()); });
}

NATIVE(jlong, OrtBridge_newTensor)
(JNIEnv* env, jclass, jboolean cuda, jint device, jlong address, jlong bytes, jlongArray shape, jint element_type) {
  return guarded(env, [&] {
    std::vector<jlong> sizes = longs_of(env, shape);
    void* value = nullptr;
    check(kCreateTensorWithData, memory_info(cuda, device).get(), address, bytes, sizes.data(),
          sizes.size(), element_type, &value);
    return reinterpret_cast<jlong>(value);
  });
}

NATIVE(void, OrtBridge_findOnDevice)(JNIEnv* env, jclass, jlong session, jboolean outputs, jbooleanArray answers) {
  guarded(env, [&] {
    std::vector<void*> places(static_cast<size_t>(env->GetArrayLength(answers)));
    check(outputs ? kSessionGetMemoryInfoForOutputs : kSessionGetMemoryInfoForInputs, session, places.data(), places.size());
    jsize index = 0;
    for (void* place : places) {
      jboolean on_device = is_device_only(place);
      env->SetBooleanArrayRegion(answers, index++, 1, &on_device);
    }
  });
}

NATIVE(jlong, OrtBridge_findDeviceAddress)(JNIEnv* env, jclass, jlong value) {
  return guarded(env, [&] {
    void *place = nullptr, *address = nullptr;
    check(kGetTensorMemoryInfo, value, &place);
    if (is_device_only(place)) check(kGetTensorData, value, &address);
    return reinterpret_cast<jlong>(address);
  });
}
