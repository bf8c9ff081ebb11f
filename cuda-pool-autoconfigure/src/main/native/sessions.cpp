// Offers each new session to Java, and sends the runs and the release of those that it adopts there too.
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <unordered_set>

#include "jvm.h"
#include "plain_allocator.h"
#include "table.h"

namespace cudapool {
namespace {

constexpr char kUsePool[] = "session.use_env_allocators";

jmethodID create_method, run_method, release_method, gate_method;

// Never destroyed: threads outlive exit handlers.
std::mutex adopted_lock;
auto& adopted = *new std::unordered_set<void*, std::hash<void*>, std::equal_to<>, PlainAllocator<void*>>;

using Lock = std::lock_guard<std::mutex>;

// Creating and releasing a session wait for the whole device, which fails while a run is being captured.
class PastGate {
 public:
  PastGate() : entered_(tell(true)) {}
  ~PastGate() {
    if (entered_) tell(false);
  }

 private:
  static bool tell(bool enters) {
    Visit java;
    if (java) java->CallStaticVoidMethod(listener, gate_method, enters);
    return !java.failed();
  }

  bool entered_;
};

template <class Result, class... Arguments>
Result pass_gate(Slot slot, Arguments... arguments) {
  PastGate gate;
  return pass_on<Result>(slot, arguments...);
}

// The pool's allocator serves only its models, so any other session that asks for it keeps its arena.
template <class Create>
void* create_plain(void* options, Create create) {
  char value[2] = {};
  size_t size = sizeof value;
  if (!options || !has_allocator() || Owned<kReleaseStatus>{call<void*>(kGetSessionConfigEntry, options, kUsePool, value, &size)} ||
      value[0] != '1') {
    return create(options);
  }
  void* clone = nullptr;
  if (void* status = call<void*>(kCloneSessionOptions, options, &clone)) return status;
  Owned<kReleaseSessionOptions> owned{clone};
  void* status = call<void*>(kAddSessionConfigEntry, clone, kUsePool, "0");
  return status ? status : create(clone);
}

// The model is a file's name, or its bytes.
template <class Create>
void* offer(bool is_name, const void* model, size_t length, void* options, void** session, Create create) {
  if (is_own_call()) return create(options);
  // A buffer of Java's holds no more.
  if (Visit java; java && model && length <= INT32_MAX) {
    jobject buffer = java->NewDirectByteBuffer(const_cast<void*>(model), static_cast<jlong>(length));
    jlong handle = buffer ? java->CallStaticLongMethod(listener, create_method, is_name, buffer, options) : 0;
    java->DeleteLocalRef(buffer);
    if (java.failed()) return status_of(java);
    if (handle) {
      *session = reinterpret_cast<void*>(handle);
      return nullptr;
    }
  }
  return create_plain(options, create);
}

void* create_from_file(void* env, const char* path, void* options, void** session) {
  return offer(true, path, path ? strlen(path) : 0, options, session,
               [&](void* with) { return pass_gate<void*>(kCreateSession, env, path, with, session); });
}

void* create_from_bytes(void* env, const void* model, size_t length, void* options, void** session) {
  return offer(false, model, length, options, session,
               [&](void* with) { return pass_gate<void*>(kCreateSessionFromArray, env, model, length, with, session); });
}

// A tensor's bytes. Any other value has none.
struct Range {
  char* start = nullptr;
  size_t bytes = 0;

  explicit Range(void* value) {
    if (!value || Owned<kReleaseStatus>{call<void*>(kGetTensorBytes, value, &bytes)} ||
        Owned<kReleaseStatus>{call<void*>(kGetTensorData, value, &start)}) {
      bytes = 0;
    }
  }

  bool overlaps(const Range& other) const { return start < other.start + other.bytes && other.start < start + bytes; }
};

// A run's arguments, which stay on its caller's stack while a lane makes it.
struct Run {
  void* options;
  const char* const* input_names;
  void* const* inputs;
  size_t input_count;
  const char* const* output_names;
  size_t output_count;
  void** outputs;

  void* on(void* session) const {
    return pass_on<void*>(kRun, session, is_own_call() ? options_for_pool(options) : options, input_names, inputs,
                          input_count, output_names, output_count, outputs);
  }
};

bool is_adopted(void* session) {
  Lock lock(adopted_lock);
  return adopted.count(session) > 0;
}

void* run(void* session, void* options, const char* const* input_names, void* const* inputs, size_t input_count,
          const char* const* output_names, size_t output_count, void** outputs) {
  if (binds_outputs()) {
    return run_bound(session, options_for_pool(options), input_names, inputs, input_count, output_names, output_count, outputs);
  }
  Run arguments{options, input_names, inputs, input_count, output_names, output_count, outputs};
  if (is_own_call() || !is_adopted(session)) return arguments.on(session);
  size_t bytes = 0;
  bool overlap = false;
  for (size_t i = 0; i < input_count; i++) {
    Range input(inputs[i]);
    bytes += input.bytes;
    for (size_t o = 0; o < output_count; o++) overlap |= outputs[o] == inputs[i] || input.overlaps(Range(outputs[o]));
  }
  Visit java;
  jlong status = java ? java->CallStaticLongMethod(listener, run_method, session, &arguments, options, bytes, overlap) : 0;
  return java.failed() ? status_of(java) : reinterpret_cast<void*>(status);
}

bool disown(void* session) {
  Lock lock(adopted_lock);
  return adopted.erase(session) > 0;
}

void release(void* session) {
  if (!disown(session)) return pass_gate<void>(kReleaseSession, session);
  if (Visit java; java) java->CallStaticVoidMethod(listener, release_method, session);
}

// The JDK's own way to say that a carrier is about to block. Java 21 passes a long from begin to end, and later ones a boolean.
jclass blocker;
jmethodID begin_blocking, end_blocking;
bool passes_long;

void find_blocker(JNIEnv* env) {
  jclass found = env->FindClass("jdk/internal/misc/Blocker");
  for (bool wide : {false, true}) {
    env->ExceptionClear();
    if (!found || blocker) return;
    passes_long = wide;
    if ((begin_blocking = env->GetStaticMethodID(found, "begin", wide ? "()J" : "()Z")) &&
        (end_blocking = env->GetStaticMethodID(found, "end", wide ? "(J)V" : "(Z)V"))) {
      blocker = static_cast<jclass>(env->NewGlobalRef(found));
    }
  }
  env->ExceptionClear();
}

}  // namespace

void stand_in_for_sessions(JNIEnv* env) {
  find_blocker(env);
  create_method = listener_method(env, "create", "(ZLjava/nio/ByteBuffer;J)J");
  run_method = listener_method(env, "run", "(JJJJZ)J");
  release_method = listener_method(env, "release", "(J)V");
  gate_method = listener_method(env, "passGate", "(Z)V");
  stand_in(kCreateSession, create_from_file);
  stand_in(kCreateSessionFromArray, create_from_bytes);
  stand_in(kRun, run);
  stand_in(kReleaseSession, release);
}

}  // namespace cudapool

using namespace cudapool;

NATIVE(void, OrtTable_adopt)(JNIEnv* env, jclass, jlong session) {
  guarded(env, [&] {
    Lock lock(adopted_lock);
    adopted.insert(reinterpret_cast<void*>(session));
  });
}

NATIVE(jlong, OrtTable_runNow)(JNIEnv*, jclass, jlong session, jlong arguments) {
  return reinterpret_cast<jlong>(reinterpret_cast<Run*>(arguments)->on(reinterpret_cast<void*>(session)));
}

NATIVE(jobjectArray, OrtTable_namesOf)(JNIEnv* env, jclass, jlong arguments, jboolean outputs) {
  const Run& run = *reinterpret_cast<Run*>(arguments);
  auto count = static_cast<jsize>(outputs ? run.output_count : run.input_count);
  jclass type = env->FindClass("java/lang/String");
  jobjectArray names = type ? env->NewObjectArray(count, type, nullptr) : nullptr;
  for (jsize i = 0; names && i < count; i++) {
    jstring name = env->NewStringUTF((outputs ? run.output_names : run.input_names)[i]);
    if (!name) return nullptr;
    env->SetObjectArrayElement(names, i, name);
    env->DeleteLocalRef(name);
  }
  return names;
}

NATIVE(jlongArray, OrtTable_valuesOf)(JNIEnv* env, jclass, jlong arguments, jboolean outputs) {
  const Run& run = *reinterpret_cast<Run*>(arguments);
  auto* first = reinterpret_cast<const jlong*>(outputs ? run.outputs : run.inputs);
  return guarded(env, [&] { return array_of(env, {first, first + (outputs ? run.output_count : run.input_count)}); });
}

NATIVE(void, OrtTable_setOutputs)(JNIEnv* env, jclass, jlong arguments, jlongArray values) {
  const Run& run = *reinterpret_cast<Run*>(arguments);
  env->GetLongArrayRegion(values, 0, static_cast<jsize>(run.output_count), reinterpret_cast<jlong*>(run.outputs));
}

NATIVE(void, OrtTable_releaseStatus)(JNIEnv*, jclass, jlong status) { call<void>(kReleaseStatus, status); }

NATIVE(jlong, OrtTable_beginBlocking)(JNIEnv* env, jclass) {
  if (!blocker) return 0;
  return passes_long ? env->CallStaticLongMethod(blocker, begin_blocking) : env->CallStaticBooleanMethod(blocker, begin_blocking);
}

NATIVE(void, OrtTable_endBlocking)(JNIEnv* env, jclass, jlong begun) {
  if (!blocker) return;
  if (passes_long) return env->CallStaticVoidMethod(blocker, end_blocking, begun);
  env->CallStaticVoidMethod(blocker, end_blocking, static_cast<jboolean>(begun));
}

NATIVE(void, OrtTable_nap)(JNIEnv*, jclass) { usleep(20); }
