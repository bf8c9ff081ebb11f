// Session options cannot be read back, so Java is told of each call that bears on whether a session can be pooled.
#include <dlfcn.h>

#include <string>

#include "jvm.h"
#include "table.h"

namespace cudapool {
namespace {

// In the order of OrtTable.Setting.
enum Setting {
  kCreated, kReleased, kCuda, kCpu, kTensorRt, kOtherProvider, kExecutionMode, kMemoryPatterns, kNoMemoryPatterns,
  kSharedThreads, kSharedWeights, kExternalWeights, kCustomOperators
};

jmethodID set_method;

// Returns false if the call is not to be passed on.
bool tell(void* options, Setting setting, int number = 0, const char* text = "") {
  Visit java;
  if (!java || is_own_call()) return true;
  jstring string = java->NewStringUTF(text);
  if (!string) return true;
  bool passes = java->CallStaticBooleanMethod(listener, set_method, options, setting, number, string);
  java->DeleteLocalRef(string);
  return java.failed() || passes;
}

void* create(void** options) {
  void* status = pass_on<void*>(kCreateSessionOptions, options);
  if (!status) tell(*options, kCreated);
  return status;
}

void release(void* options) {
  tell(options, kReleased);
  pass_on<void>(kReleaseSessionOptions, options);
}

// Each argument is a whole register or stack slot, whatever its type.
template <Slot slot, Setting setting, class... Arguments>
void* set(void* options, Arguments... arguments) {
  void* status = pass_on<void*>(slot, options, arguments...);
  if (!status) tell(options, setting);
  return status;
}

void* set_mode(void* options, int mode) {
  tell(options, kExecutionMode, mode);
  return pass_on<void*>(kSetExecutionMode, options, mode);
}

void* append_cuda(void* options, void* cuda) {
  if (void* status = pass_on<void*>(kAppendCuda, options, cuda)) return status;
  void* allocator = nullptr;
  char* text = nullptr;
  Owned<kReleaseStatus>{call<void*>(kGetDefaultAllocator, &allocator)};
  Owned<kReleaseStatus>{call<void*>(kGetCudaOptions, cuda, allocator, &text)};
  tell(options, text ? kCuda : kOtherProvider, 0, text ? text : "");
  if (text) Owned<kReleaseStatus>{call<void*>(kAllocatorFree, allocator, text)};
  return nullptr;
}

// The binding's own methods for these providers do not go through the table.
using AddProvider = void(JNICALL*)(JNIEnv*, jobject, jlong, jlong, jint);

template <Setting setting>
AddProvider original;

template <Setting setting>
void JNICALL add_provider(JNIEnv* env, jobject self, jlong table_handle, jlong handle, jint number) {
  auto* options = reinterpret_cast<void*>(handle);
  // A device of -1 asks whether CUDA is to be left out, as it is beside the simulator.
  if (setting != kCuda || tell(options, kCuda, -1)) original<setting>(env, self, table_handle, handle, number);
  if (!env->ExceptionCheck()) tell(options, setting, number);
}

template <Setting setting>
void rebind_provider(JNIEnv* env, jclass type, const char* name) {
  void* library = loaded_library("libonnxruntime4j_jni.so");
  std::string symbol = std::string("Java_ai_onnxruntime_OrtSession_00024SessionOptions_") + name;
  original<setting> = library ? reinterpret_cast<AddProvider>(dlsym(library, symbol.c_str())) : nullptr;
  if (!original<setting> || !rebind(env, type, name, "(JJI)V", add_provider<setting>)) {
    env->ExceptionClear();
    throw std::runtime_error("ONNX Runtime's Java binding has no " + symbol + ".");
  }
}

}  // namespace

void stand_in_for_session_options(JNIEnv* env, jclass type) {
  using Word = void*;
  set_method = listener_method(env, "set", "(JIILjava/lang/String;)Z");
  stand_in(kCreateSessionOptions, create);
  stand_in(kReleaseSessionOptions, release);
  stand_in(kSetExecutionMode, set_mode);
  stand_in(kAppendCuda, append_cuda);
  stand_in(kAppendTensorRt, set<kAppendTensorRt, kTensorRt, Word>);
  stand_in(kAppendOpenVino, set<kAppendOpenVino, kOtherProvider, Word>);
  stand_in(kAppendNamedProvider, set<kAppendNamedProvider, kOtherProvider, Word, Word, Word, Word>);
  stand_in(kAppendProviderDevices, set<kAppendProviderDevices, kOtherProvider, Word, Word, Word, Word, Word, Word>);
  stand_in(kEnableMemPattern, set<kEnableMemPattern, kMemoryPatterns>);
  stand_in(kDisableMemPattern, set<kDisableMemPattern, kNoMemoryPatterns>);
  stand_in(kDisablePerSessionThreads, set<kDisablePerSessionThreads, kSharedThreads>);
  stand_in(kAddInitializer, set<kAddInitializer, kSharedWeights, Word, Word>);
  stand_in(kAddExternalInitializers, set<kAddExternalInitializers, kExternalWeights, Word, Word, Word>);
  stand_in(kRegisterCustomOpsLibrary, set<kRegisterCustomOpsLibrary, kCustomOperators, Word, Word>);
  stand_in(kRegisterCustomOpsFunction, set<kRegisterCustomOpsFunction, kCustomOperators, Word>);
  rebind_provider<kCuda>(env, type, "addCUDA");
  rebind_provider<kCpu>(env, type, "addCPU");
  rebind_provider<kTensorRt>(env, type, "addTensorrt");
}

}  // namespace cudapool

using namespace cudapool;

NATIVE(jlong, OrtTable_cloneOptions)(JNIEnv* env, jclass, jlong options) {
  return guarded(env, [&] {
    jlong clone = 0;
    check(kCloneSessionOptions, options, &clone);
    return clone;
  });
}

NATIVE(void, OrtTable_releaseOptions)(JNIEnv*, jclass, jlong options) { release(reinterpret_cast<void*>(options)); }
