#include "table.h"

#include <link.h>

#include <algorithm>
#include <cstring>

#include "jvm.h"

namespace cudapool {
namespace {

constexpr size_t kMostSlots = 1024;

// A table does not say how long it is, so this goes by the end of the segment that it lies in.
size_t readable_slots(void* const* start) {
  struct Search {
    uintptr_t start, end;
  } search{reinterpret_cast<uintptr_t>(start), 0};
  auto match = [](dl_phdr_info* library, size_t, void* data) {
    auto* wanted = static_cast<Search*>(data);
    for (const auto* part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++) {
      uintptr_t from = library->dlpi_addr + part->p_vaddr, to = from + part->p_memsz;
      if (part->p_type == PT_LOAD && wanted->start >= from && wanted->start < to) wanted->end = to;
    }
    return wanted->end ? 1 : 0;
  };
  if (!dl_iterate_phdr(match, &search)) throw std::runtime_error("Another library has replaced ONNX Runtime's table.");
  return std::min(kMostSlots, (search.end - search.start) / sizeof(void*));
}

}  // namespace

void* const* earlier;
void* table[kMostSlots];
jclass listener;

jmethodID listener_method(JNIEnv* env, const char* name, const char* signature) {
  jmethodID method = env->GetStaticMethodID(listener, name, signature);
  if (!method) throw std::bad_alloc();
  return method;
}

void* status_of(Visit& java) noexcept {
  constexpr int kFail = 1;
  try {
    return call<void*>(kCreateStatus, kFail, java.failure().message.c_str());
  } catch (const std::bad_alloc&) {
    return call<void*>(kCreateStatus, kFail, "The pool failed, and has no memory left to say why.");
  }
}

}  // namespace cudapool

using namespace cudapool;

NATIVE(jlong, OrtTable_copyTable)(JNIEnv* env, jclass type, jlong present, jclass session_options) {
  return guarded(env, [&] {
    listener = static_cast<jclass>(env->NewGlobalRef(type));
    if (!listener) throw std::bad_alloc();
    earlier = reinterpret_cast<void* const*>(present);
    memcpy(table, earlier, readable_slots(earlier) * sizeof(void*));
    stand_in_for_run_options();
    stand_in_for_sessions(env);
    stand_in_for_session_options(env, session_options);
    return reinterpret_cast<jlong>(table);
  });
}
