// Stands in for libtorch_cuda.so. It declares what the bridge uses as libtorch does, so the compiler makes the same
// names, and it lets FakeTorch act as libtorch's operators would.
#include <jni.h>

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <thread>

using cudaStream_t = struct CUstream_st*;

namespace c10 {

struct SourceLocation {
  const char* function;
  const char* file;
  uint32_t line;
};

struct Error : std::exception {
  Error(SourceLocation, std::string message);
  const char* what() const noexcept override;
  std::string text;
};

Error::Error(SourceLocation, std::string message) : text(std::move(message)) {}
const char* Error::what() const noexcept { return text.c_str(); }

struct OutOfMemoryError : Error {
  using Error::Error;
};

namespace cuda::CUDACachingAllocator {
struct CUDAAllocator {
  virtual ~CUDAAllocator() = default;
};
}  // namespace cuda::CUDACachingAllocator
}  // namespace c10

namespace torch::cuda::CUDAPluggableAllocator {

using Base = c10::cuda::CUDACachingAllocator::CUDAAllocator;
using BeginCapture = std::function<void(int, std::pair<unsigned long long, unsigned long long>, std::function<bool(cudaStream_t)>)>;

struct CUDAPluggableAllocator : Base {
  void set_reset_fn(std::function<void()>);
  void set_record_stream_fn(std::function<void(void*, cudaStream_t)>);
  void set_begin_allocate_to_pool(BeginCapture);

  std::function<void*(size_t, int, cudaStream_t)> allocate;
  std::function<void(void*, size_t, int, cudaStream_t)> release;
  std::function<void()> reset;
  std::function<void(void*, cudaStream_t)> record;
  BeginCapture capture;
};

void CUDAPluggableAllocator::set_reset_fn(std::function<void()> given) { reset = given; }
void CUDAPluggableAllocator::set_begin_allocate_to_pool(BeginCapture given) { capture = given; }
#ifndef INCOMPLETE
void CUDAPluggableAllocator::set_record_stream_fn(std::function<void(void*, cudaStream_t)> given) { record = given; }
#endif

static bool started;
static CUDAPluggableAllocator* current;

std::shared_ptr<Base> createCustomAllocator(std::function<void*(size_t, int, cudaStream_t)> allocate,
                                            std::function<void(void*, size_t, int, cudaStream_t)> release) {
  auto allocator = std::make_shared<CUDAPluggableAllocator>();
  allocator->allocate = allocate;
  allocator->release = release;
  return allocator;
}

void changeCurrentAllocator(const std::shared_ptr<Base>& allocator) {
  if (started) throw c10::Error({}, "started");
  started = true;
  current = static_cast<CUDAPluggableAllocator*>((new std::shared_ptr<Base>(allocator))->get());
}

}  // namespace torch::cuda::CUDAPluggableAllocator

using namespace torch::cuda::CUDAPluggableAllocator;

namespace {

template <class Body>
jlong attempt(JNIEnv* env, Body body) {
  std::string failure;
  try {
    return body();
  } catch (const c10::OutOfMemoryError& error) {
    failure = std::string("c10::OutOfMemoryError: ") + error.what();
  } catch (const c10::Error& error) {
    failure = std::string("c10::Error: ") + error.what();
  }
  env->ThrowNew(env->FindClass("java/lang/RuntimeException"), failure.c_str());
  return 0;
}

void* allocate(jlong bytes, jint device = 0, jlong stream = 0) {
  return current->allocate(bytes, device, reinterpret_cast<cudaStream_t>(stream));
}

void release(jlong address) { current->release(reinterpret_cast<void*>(address), 0, 0, nullptr); }

// Like one of libtorch's thread pools, it has used the allocator, and is joined when the process exits.
struct Worker {
  Worker() {
    std::promise<void> ready;
    thread = std::thread([&ready, stop = stopping.get_future()] {
      auto tensor = reinterpret_cast<jlong>(allocate(256));
      ready.set_value();
      stop.wait();
      release(tensor);
      try {
        allocate(256);
      } catch (const c10::Error& error) {
        printf("At exit: %s\n", error.what());
      }
    });
    ready.get_future().wait();
  }

  ~Worker() {
    stopping.set_value();
    thread.join();
  }

  std::promise<void> stopping;
  std::thread thread;
};

}  // namespace

#define NATIVE(type, name) extern "C" type Java_io_cudapool_guest_FakeTorch_##name

NATIVE(void, startOwnAllocator)(JNIEnv*, jclass) { started = true; }

NATIVE(jlong, allocate)(JNIEnv* env, jclass, jlong bytes, jint device, jlong stream) {
  return attempt(env, [&] { return reinterpret_cast<jlong>(allocate(bytes, device, stream)); });
}

NATIVE(jlong, allocateInOwnThread)(JNIEnv* env, jclass, jlong bytes) {
  return attempt(env, [&] { return reinterpret_cast<jlong>(std::async(std::launch::async, allocate, bytes, 0, 0).get()); });
}

NATIVE(void, free)(JNIEnv*, jclass, jlong address) { release(address); }

NATIVE(void, throwAndFree)(JNIEnv* env, jclass, jthrowable thrown, jlong address) {
  env->Throw(thrown);
  release(address);
}

NATIVE(void, recordStream)(JNIEnv* env, jclass, jlong address, jlong stream) {
  attempt(env, [&] { return current->record(reinterpret_cast<void*>(address), reinterpret_cast<cudaStream_t>(stream)), 0; });
}

NATIVE(void, emptyCache)(JNIEnv*, jclass) { current->reset(); }

NATIVE(void, beginCapture)(JNIEnv* env, jclass) {
  attempt(env, [] { return current->capture(0, {0, 1}, [](cudaStream_t) { return true; }), 0; });
}

NATIVE(void, startWorker)(JNIEnv*, jclass) { static Worker worker; }
