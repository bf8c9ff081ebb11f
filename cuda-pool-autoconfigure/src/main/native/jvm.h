// Calling Java from whatever thread a guest runs on, at any moment of the process's life.
#pragma once

#include <jni.h>

#include <string>
#include <vector>

#define NATIVE(type, name) extern "C" JNIEXPORT type JNICALL Java_io_cudapool_guest_##name

namespace cudapool {

// Why a call into Java failed.
struct Failure {
  bool out_of_memory;
  std::string message;
};

// One visit to Java. It attaches a foreign thread, and sets aside an exception that the guest's own JNI code has
// pending. What Java throws during the visit does not outlive it.
class Visit {
 public:
  Visit() noexcept;
  ~Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

  // False once the JVM has ended, or if it refuses this thread.
  explicit operator bool() const { return env_ != nullptr; }
  JNIEnv* operator->() const { return env_; }

  bool failed() const { return !env_ || env_->ExceptionCheck(); }
  // Takes what Java threw. An instance of that class counts as out of memory.
  Failure failure(jclass out_of_memory = nullptr);

 private:
  JNIEnv* env_ = nullptr;
  jthrowable pending_ = nullptr;
};

// Has the native method throw IllegalStateException when it returns.
void refuse(JNIEnv* env, const char* message) noexcept;

// Runs the body of a native method, from which no C++ exception may reach the JVM.
template <class Body>
auto guarded(JNIEnv* env, Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception& failure) {
    refuse(env, failure.what());
  } catch (...) {
    refuse(env, "The native library threw an unknown exception.");
  }
  return decltype(body())();
}

inline std::vector<jlong> longs_of(JNIEnv* env, jlongArray array) {
  std::vector<jlong> longs(static_cast<size_t>(env->GetArrayLength(array)));
  env->GetLongArrayRegion(array, 0, static_cast<jsize>(longs.size()), longs.data());
  return longs;
}

// Null, with an exception pending, on a full Java heap.
inline jlongArray array_of(JNIEnv* env, const std::vector<jlong>& longs) {
  jlongArray array = env->NewLongArray(static_cast<jsize>(longs.size()));
  if (array) env->SetLongArrayRegion(array, 0, static_cast<jsize>(longs.size()), longs.data());
  return array;
}

// Gives a class a native method of this copy of the library, whichever library had it.
template <class Function>
bool rebind(JNIEnv* env, jclass type, const char* name, const char* signature, Function* function) {
  JNINativeMethod method{const_cast<char*>(name), const_cast<char*>(signature), reinterpret_cast<void*>(function)};
  return env->RegisterNatives(type, &method, 1) == JNI_OK;
}

// The first loaded library whose file name starts so, or null. It then stays loaded.
void* loaded_library(const char* prefix);

}  // namespace cudapool
