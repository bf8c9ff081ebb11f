// A copy of ONNX Runtime's table in which the bridge stands in for some calls. The Java binding passes its table to
// every call, so pointing it at the copy is all that it takes.
#include <link.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <unordered_set>

#include "jvm.h"
#include "ort.h"
#include "plain_allocator.h"

namespace cudapool {
namespace {

constexpr size_t kMostSlots = 1024;

// What the binding had before, which may be the copy of another class loader's bridge.
void* const* earlier;
void* table[kMostSlots];

template <class Result, class... Arguments>
Result pass_on(Slot slot, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(earlier[slot])(arguments...);
}

// The run options whose terminate flag is set, which has no getter. Never destroyed: threads outlive exit handlers.
std::mutex flags_lock;
auto& terminated = *new std::unordered_set<void*, std::hash<void*>, std::equal_to<>, PlainAllocator<void*>>;

template <Slot slot, class Result>
Result note_flag(void* options) {
  try {
    std::lock_guard<std::mutex> lock(flags_lock);
    if (slot == kSetTerminate) {
      terminated.insert(options);
    } else {
      terminated.erase(options);
    }
  } catch (const std::bad_alloc&) {
    // The run then sees the flag when it starts.
  }
  return pass_on<Result>(slot, options);
}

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

template <class Function>
void stand_in(Slot slot, Function* function) {
  table[slot] = reinterpret_cast<void*>(function);
}

}  // namespace
}  // namespace cudapool

using namespace cudapool;

NATIVE(jlong, OrtBridge_copyTable)(JNIEnv* env, jclass, jlong present) {
  return guarded(env, [&] {
    earlier = reinterpret_cast<void* const*>(present);
    memcpy(table, earlier, readable_slots(earlier) * sizeof(void*));
    stand_in(kSetTerminate, note_flag<kSetTerminate, void*>);
    stand_in(kUnsetTerminate, note_flag<kUnsetTerminate, void*>);
    stand_in(kReleaseRunOptions, note_flag<kReleaseRunOptions, void>);
    return reinterpret_cast<jlong>(table);
  });
}

NATIVE(jboolean, OrtBridge_hasTerminateFlag)(JNIEnv*, jclass, jlong options) {
  std::lock_guard<std::mutex> lock(flags_lock);
  return terminated.count(reinterpret_cast<void*>(options)) > 0;
}
