// Run options can be neither read nor copied, so each gets a twin that is set along with it. A model's run uses the twin,
// which lacks the entries that the pool cannot serve.
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "jvm.h"
#include "plain_allocator.h"
#include "table.h"

namespace cudapool {
namespace {

struct Twin {
  void* options;
  bool terminated;
  // Whether it has an adapter or an entry, either of which may change a run.
  bool special;
};

// Never destroyed: threads outlive exit handlers.
std::mutex twins_lock;
auto& twins =
    *new std::unordered_map<void*, Twin, std::hash<void*>, std::equal_to<>, PlainAllocator<std::pair<void* const, Twin>>>;

using Lock = std::lock_guard<std::mutex>;

Twin twin_of(void* options) {
  Lock lock(twins_lock);
  auto found = twins.find(options);
  return found != twins.end() ? found->second : Twin{};
}

void* create(void** options) {
  void* status = pass_on<void*>(kCreateRunOptions, options);
  void* twin = nullptr;
  if (status || Owned<kReleaseStatus>{call<void*>(kCreateRunOptions, &twin)}) return status;
  try {
    Lock lock(twins_lock);
    twins[*options] = {twin, false, false};
  } catch (const std::bad_alloc&) {
    call<void>(kReleaseRunOptions, twin);
  }
  return nullptr;
}

template <Slot slot, class... Arguments>
void* set(void* options, Arguments... arguments) {
  if (void* twin = twin_of(options).options) Owned<kReleaseStatus>{call<void*>(slot, twin, arguments...)};
  return pass_on<void*>(slot, options, arguments...);
}

template <Slot slot>
void* set_flag(void* options) {
  try {
    Lock lock(twins_lock);
    // Options that are older than the table get an entry with no twin.
    twins[options].terminated = slot == kSetTerminate;
  } catch (const std::bad_alloc&) {
    // The run then sees the flag when it starts.
  }
  return set<slot>(options);
}

void mark_special(void* options) {
  Lock lock(twins_lock);
  if (auto found = twins.find(options); found != twins.end()) found->second.special = true;
}

void* add_adapter(void* options, void* adapter) {
  mark_special(options);
  return set<kAddLoraAdapter>(options, adapter);
}

// The pool is no arena, and a run's memory is only free for others once its stream is idle.
void* add_entry(void* options, const char* key, const char* value) {
  bool left_out = key && (!strcmp(key, "memory.enable_memory_arena_shrinkage") ||
                          !strcmp(key, "disable_synchronize_execution_providers"));
  if (!left_out) mark_special(options);
  return left_out ? pass_on<void*>(kAddRunConfigEntry, options, key, value) : set<kAddRunConfigEntry>(options, key, value);
}

void release(void* options) {
  Owned<kReleaseRunOptions> twin{twin_of(options).options};
  {
    Lock lock(twins_lock);
    twins.erase(options);
  }
  pass_on<void>(kReleaseRunOptions, options);
}

}  // namespace

void* options_for_pool(void* run_options) {
  void* twin = run_options ? twin_of(run_options).options : nullptr;
  return twin ? twin : run_options;
}

void stand_in_for_run_options() {
  stand_in(kCreateRunOptions, create);
  stand_in(kSetRunVerbosity, set<kSetRunVerbosity, int>);
  stand_in(kSetRunSeverity, set<kSetRunSeverity, int>);
  stand_in(kSetRunTag, set<kSetRunTag, const char*>);
  stand_in(kAddLoraAdapter, add_adapter);
  stand_in(kSetTerminate, set_flag<kSetTerminate>);
  stand_in(kUnsetTerminate, set_flag<kUnsetTerminate>);
  stand_in(kAddRunConfigEntry, add_entry);
  stand_in(kReleaseRunOptions, release);
}

}  // namespace cudapool

NATIVE(jboolean, OrtTable_isTerminated)(JNIEnv*, jclass, jlong options) {
  return cudapool::twin_of(reinterpret_cast<void*>(options)).terminated;
}

NATIVE(jboolean, OrtTable_changeNothing)(JNIEnv*, jclass, jlong options) {
  auto twin = cudapool::twin_of(reinterpret_cast<void*>(options));
  return twin.options && !twin.terminated && !twin.special;
}
