#include "jvm.h"

#include <dlfcn.h>
#include <jvmti.h>
#include <link.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstring>

namespace cudapool {
namespace {

constexpr int kEnded = 1 << 30;
constexpr int kPatienceMillis = 1000;

JavaVM* vm;
jclass bridge;
jmethodID describe, refusal;
pthread_key_t attached;

// The threads that are in Java, plus kEnded once no more may enter.
std::atomic<int> visitors{0};

bool enter() { return !(visitors.fetch_add(1) & kEnded); }

void leave() { visitors.fetch_sub(1); }

// A thread that is in Java when the JVM stops never comes out, and a guest that joins it at exit would hang.
void JNICALL on_death(jvmtiEnv*, JNIEnv*) {
  visitors.fetch_or(kEnded);
  for (int waited = 0; visitors.load() != kEnded && waited < kPatienceMillis; waited++) usleep(1000);
}

// For a process that embeds a JVM and exits without ending it.
__attribute__((destructor)) void at_process_exit() { visitors.fetch_or(kEnded); }

void detach(void*) {
  if (enter()) vm->DetachCurrentThread();
  leave();
}

JNIEnv* attach() {
  void* env = nullptr;
  if (vm->GetEnv(&env, JNI_VERSION_1_8) != JNI_OK) {
    JavaVMAttachArgs thread{JNI_VERSION_1_8, const_cast<char*>("cuda-pool-guest"), nullptr};
    if (vm->AttachCurrentThreadAsDaemon(&env, &thread) != JNI_OK) return nullptr;
    pthread_setspecific(attached, env);
  }
  return static_cast<JNIEnv*>(env);
}

// A shutdown hook would be too early: other hooks still run models.
void watch_for_death() {
  void* found = nullptr;
  if (vm->GetEnv(&found, JVMTI_VERSION_1_0) != JNI_OK) return;
  auto* tool = static_cast<jvmtiEnv*>(found);
  jvmtiEventCallbacks callbacks{};
  callbacks.VMDeath = on_death;
  tool->SetEventCallbacks(&callbacks, sizeof callbacks);
  tool->SetEventNotificationMode(JVMTI_ENABLE, JVMTI_EVENT_VM_DEATH, nullptr);
}

jclass keep_class(JNIEnv* env, const char* name) {
  jclass found = env->FindClass(name);
  return found ? static_cast<jclass>(env->NewGlobalRef(found)) : nullptr;
}

}  // namespace

Visit::Visit() noexcept {
  if (enter() && vm) env_ = attach();
  if (env_ && env_->ExceptionCheck()) {
    pending_ = env_->ExceptionOccurred();
    env_->ExceptionClear();
  }
}

Visit::~Visit() {
  if (env_ && env_->ExceptionCheck()) env_->ExceptionClear();
  if (pending_) {
    env_->Throw(pending_);
    env_->DeleteLocalRef(pending_);
  }
  leave();
}

Failure Visit::failure(jclass out_of_memory) {
  if (!env_) return {false, "The pool cannot be reached: the JVM has ended, or could not attach this thread."};
  jthrowable thrown = env_->ExceptionOccurred();
  env_->ExceptionClear();
  bool short_of_memory = out_of_memory && env_->IsInstanceOf(thrown, out_of_memory);
  auto text = static_cast<jbyteArray>(env_->CallStaticObjectMethod(bridge, describe, thrown));
  char message[4096] = "The pool failed, and the JVM has too little heap or stack left to say why.";
  if (!env_->ExceptionCheck()) {
    jsize length = env_->GetArrayLength(text);
    if (length >= jsize{sizeof message}) length = sizeof message - 1;
    env_->GetByteArrayRegion(text, 0, length, reinterpret_cast<jbyte*>(message));
    message[length] = 0;
    env_->DeleteLocalRef(text);
  }
  env_->DeleteLocalRef(thrown);
  return {short_of_memory, message};
}

void refuse(JNIEnv* env, const char* message) noexcept {
  if (env->ExceptionCheck()) return;
  auto length = static_cast<jsize>(strlen(message));
  if (jbyteArray text = env->NewByteArray(length)) {
    env->SetByteArrayRegion(text, 0, length, reinterpret_cast<const jbyte*>(message));
    jobject thrown = env->CallStaticObjectMethod(bridge, refusal, text);
    if (!env->ExceptionCheck()) env->Throw(static_cast<jthrowable>(thrown));
  }
}

void* loaded_library(const char* prefix) {
  struct Search {
    const char* prefix;
    char path[PATH_MAX];
  } search{prefix, {}};
  auto match = [](dl_phdr_info* library, size_t, void* data) {
    auto* wanted = static_cast<Search*>(data);
    const char* slash = strrchr(library->dlpi_name, '/');
    if (strncmp(slash ? slash + 1 : library->dlpi_name, wanted->prefix, strlen(wanted->prefix)) != 0) return 0;
    snprintf(wanted->path, sizeof wanted->path, "%s", library->dlpi_name);
    return 1;
  };
  return dl_iterate_phdr(match, &search) ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

}  // namespace cudapool

using namespace cudapool;

extern "C" JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM* loaded, void*) {
  void* found = nullptr;
  if (loaded->GetEnv(&found, JNI_VERSION_1_8) != JNI_OK) return JNI_ERR;
  auto* env = static_cast<JNIEnv*>(found);
  bool bound = (bridge = keep_class(env, "io/cudapool/guest/Bridge")) &&
               (describe = env->GetStaticMethodID(bridge, "describe", "(Ljava/lang/Throwable;)[B")) &&
               (refusal = env->GetStaticMethodID(bridge, "refusal", "([B)Ljava/lang/Throwable;")) &&
               pthread_key_create(&attached, detach) == 0;
  if (!bound) return JNI_ERR;
  vm = loaded;
  watch_for_death();
  return JNI_VERSION_1_8;
}

NATIVE(jstring, Bridge_sourceHash)(JNIEnv* env, jclass) { return env->NewStringUTF(SOURCE_HASH); }

// Throws and catches, which fails if the process's C++ runtime is unusable.
NATIVE(void, Bridge_throwAndCatch)(JNIEnv* env, jclass) {
  guarded(env, [] { throw std::exception(); });
}
