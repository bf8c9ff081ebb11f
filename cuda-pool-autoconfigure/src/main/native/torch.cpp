// libtorch's side of the bridge. Its C++ functions are found by their mangled names, so nothing links to it.
#include <cxxabi.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <utility>

#include "front.h"
#include "jvm.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

using Stream = struct CUstream_st*;

namespace cudapool {
namespace {

#define PLUGGABLE "_ZN5torch4cuda22CUDAPluggableAllocator"
#define PLUGGABLE_MEMBER PLUGGABLE "22CUDAPluggableAllocator"

using Allocator = std::shared_ptr<void>;
using Allocate = std::function<void*(size_t, int, Stream)>;
using Free = std::function<void(void*, size_t, int, Stream)>;
using RecordStream = std::function<void(void*, Stream)>;
using EmptyCache = std::function<void()>;
using PoolId = std::pair<unsigned long long, unsigned long long>;
using BeginCapture = std::function<void(int, PoolId, std::function<bool(Stream)>)>;

struct SourceLocation {
  const char* function;
  const char* file;
  uint32_t line;
};

class Symbol {
 public:
  Symbol(void* library, const char* name) : address_(dlsym(library, name)) {
    if (!address_) {
      throw std::runtime_error(std::string("This libtorch cannot take another allocator: it lacks ") + name +
                               ". Use libtorch 2.7 or newer, built for CUDA with the C++11 ABI.");
    }
  }

  template <class Pointer>
  operator Pointer*() const {
    return reinterpret_cast<Pointer*>(address_);
  }

 private:
  void* address_;
};

struct Torch {
  void* library;
  Allocator (*create)(Allocate, Free) =
      Symbol(library, PLUGGABLE "21createCustomAllocatorESt8functionIFPvmiP11CUstream_stEES2_IFvS3_miS5_EE");
  void (*change)(const Allocator&) = Symbol(
      library, PLUGGABLE "22changeCurrentAllocatorERKSt10shared_ptrIN3c104cuda20CUDACachingAllocator13CUDAAllocatorEE");
  void (*on_record_stream)(void*, RecordStream) =
      Symbol(library, PLUGGABLE_MEMBER "20set_record_stream_fnESt8functionIFvPvP11CUstream_stEE");
  void (*on_empty_cache)(void*, EmptyCache) = Symbol(library, PLUGGABLE_MEMBER "12set_reset_fnESt8functionIFvvEE");
  void (*on_begin_capture)(void*, BeginCapture) =
      Symbol(library, PLUGGABLE_MEMBER "26set_begin_allocate_to_poolESt8functionIFviSt4pairIyyES3_IFbP11CUstream_stEEEE");
  void (*construct_error)(void*, SourceLocation, std::string) =
      Symbol(library, "_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
  abi::__class_type_info* error = Symbol(library, "_ZTIN3c105ErrorE");
  // It adds nothing to c10::Error, and a catch knows it by its name. So a libtorch need not export its type.
  abi::__si_class_type_info out_of_memory{"N3c1016OutOfMemoryErrorE", error};
};

// The Java class that serves libtorch. One that is replaced stays, to free the tensors of its pools.
struct Server {
  jclass type, out_of_memory;
  jmethodID allocate, free, record_stream, empty_cache, is_serving;
  const Server* replaced;
};

// Java sets this bit in the address of a block that the front cache may keep.
constexpr jlong kKeepable = 1;

std::atomic<Torch*> torch;
std::atomic<const Server*> server;

[[noreturn]] void throw_error(const Failure& failure) {
  Torch* found = torch.load();
  if (!found) throw std::runtime_error(failure.message);
  // Several times the size of a c10::Error.
  constexpr size_t kRoom = 2048;
  void* error = abi::__cxa_allocate_exception(kRoom);
  try {
    found->construct_error(error, {"cudapool", __FILE__, __LINE__},
                           (failure.out_of_memory ? "CUDA out of memory. " : "") + failure.message);
  } catch (...) {
    abi::__cxa_free_exception(error);
    throw;
  }
  abi::__cxa_throw(error, failure.out_of_memory ? &found->out_of_memory : found->error,
                   [](void* thrown) { static_cast<std::exception*>(thrown)->~exception(); });
}

template <class Call>
void ask(Call call) {
  const Server* to = server.load();
  if (!to) throw_error({false, "No pool serves libtorch. Call LibTorch.install first."});
  Visit java;
  if (java) call(java, *to);
  if (java.failed()) throw_error(java.failure(to->out_of_memory));
}

jlong number(const void* pointer) { return reinterpret_cast<jlong>(pointer); }

void record_stream(void* address, Stream stream) {
  if (!address) return;
  forget_keepable(address);
  ask([&](Visit& java, const Server& to) {
    java->CallStaticVoidMethod(to.type, to.record_stream, number(address), number(stream));
  });
}

void empty_cache() {
  if (Visit java; java) {
    const Server* to = server.load();
    java->CallStaticVoidMethod(to->type, to->empty_cache);
  }
}

void refuse_capture(int, PoolId, std::function<bool(Stream)>) {
  throw_error({false,
               "cuda-pool refuses CUDA graph capture and private memory pools in libtorch, because a replay would write "
               "to memory that has been reused. Run without CUDA graphs, or switch cuda.pool.guests.libtorch off."});
}

const Server* bind(JNIEnv* env, jclass type, jclass out_of_memory) {
  Server bound{};
  bound.replaced = server;
  bool complete = (bound.allocate = env->GetStaticMethodID(type, "allocate", "(JIJ)J")) &&
                  (bound.free = env->GetStaticMethodID(type, "free", "(JZ)Z")) &&
                  (bound.record_stream = env->GetStaticMethodID(type, "recordStream", "(JJ)V")) &&
                  (bound.empty_cache = env->GetStaticMethodID(type, "emptyCache", "()V")) &&
                  (bound.is_serving = env->GetStaticMethodID(type, "isServing", "()Z")) &&
                  rebind(env, type, "setFront", "(IJ)V", set_front_of) &&
                  (bound.type = static_cast<jclass>(env->NewGlobalRef(type))) &&
                  (bound.out_of_memory = static_cast<jclass>(env->NewGlobalRef(out_of_memory)));
  if (!complete) throw std::bad_alloc();
  return new Server(bound);
}

}  // namespace
}  // namespace cudapool

using namespace cudapool;

EXPORT void* cudapool_alloc(size_t bytes, int device, Stream stream) {
  if (bytes == 0) return nullptr;
  Front* front = front_of(device);
  if (void* kept = front ? take_kept(*front, bytes, stream) : nullptr) return kept;
  jlong answer = 0;
  ask([&](Visit& java, const Server& to) {
    answer = java->CallStaticLongMethod(to.type, to.allocate, static_cast<jlong>(bytes), device, number(stream));
  });
  void* address = reinterpret_cast<void*>(answer & ~kKeepable);
  // Not in a later cache, which may be that of other pools.
  if (front && (answer & kKeepable)) note_keepable(*front, address, bytes, stream);
  return address;
}

EXPORT void cudapool_free(void* address, size_t, int, Stream) noexcept {
  const Server* to = server.load();
  if (!address || !to) return;
  Freed freed = keep(address);
  if (freed == Freed::kKept) return;
  for (Visit java; to && !java.failed(); to = to->replaced) {
    if (java->CallStaticBooleanMethod(to->type, to->free, number(address), freed == Freed::kForJavaAndFull)) return;
  }
}

// libtorch takes an allocator only once, so it keeps calling the first copy of this library. Another class loader's
// copy finds that one by this name, and has it call another class.
EXPORT void cudapool_torch_serve_v4(JNIEnv* env, jclass type, jclass out_of_memory) {
  const Server* old = server.load();
  if (old && env->IsSameObject(old->type, type)) return;
  if (old && (env->CallStaticBooleanMethod(old->type, old->is_serving) || env->ExceptionCheck())) {
    throw std::runtime_error("The pools of another class loader serve libtorch. Close them first.");
  }
  server = bind(env, type, out_of_memory);
}

namespace {

void install(void* library) {
  std::unique_ptr<Torch> found(new Torch{library});
  Allocator allocator = found->create(cudapool_alloc, cudapool_free);
  found->on_record_stream(allocator.get(), record_stream);
  found->on_empty_cache(allocator.get(), empty_cache);
  found->on_begin_capture(allocator.get(), refuse_capture);
  try {
    found->change(allocator);
  } catch (const std::exception&) {
    throw std::runtime_error(
        "It is too late to install the pool: libtorch has started its own allocator, or was given another. Install it "
        "before the first CUDA tensor or model.");
  }
  torch = found.release();
  // Lets later copies find this one, and C++ code the two functions.
  Dl_info self;
  if (dladdr(&torch, &self)) dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

}  // namespace

NATIVE(jboolean, TorchBridge_isLoaded)(JNIEnv*, jclass) { return loaded_library("libtorch_cuda.so") != nullptr; }

NATIVE(void, TorchBridge_install)(JNIEnv* env, jclass type, jclass out_of_memory) {
  guarded(env, [&] {
    void* program = dlopen(nullptr, RTLD_NOW);
    if (void* first = torch ? nullptr : dlsym(program, "cudapool_torch_serve_v4")) {
      return reinterpret_cast<decltype(&cudapool_torch_serve_v4)>(first)(env, type, out_of_memory);
    }
    cudapool_torch_serve_v4(env, type, out_of_memory);
    if (!torch) install(loaded_library("libtorch_cuda.so"));
  });
}
