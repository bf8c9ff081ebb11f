// Captures a stream's work as a CUDA graph, and finds and changes the addresses that the graph has baked in.
#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "jvm.h"

namespace cudapool {
namespace {

template <class... Arguments>
int try_cu(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver ? dlsym(driver, name) : nullptr;
  if (!function) throw std::runtime_error(std::string("The driver has no ") + name + ". Install one for CUDA 12.4 or later.");
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

void require(const char* name, int error) {
  if (!error) return;
  const char* text = nullptr;
  try_cu("cuGetErrorString", error, &text);
  throw std::runtime_error(std::string(name) + " failed: " + (text ? text : "unknown error") + ".");
}

template <class... Arguments>
void cu(const char* name, Arguments... arguments) {
  require(name, try_cu(name, arguments...));
}

enum NodeType { kKernel = 0, kCopy = 1, kFill = 2, kEmpty = 5, kAllocate = 10, kFree = 11 };

enum MemoryType { kUnknown = 0, kHost = 1 };

// The next four are the driver's structures, with names for the fields that are used.
struct KernelNode {
  void* function;
  unsigned dimensions[7];
  void **parameters, **extra;
  void *kernel, *context;
};

struct CopyNode {
  struct {
    size_t position[4];
    int memory_type;
    void* host;
    uint64_t device;
    size_t rest[4];
  } source, target;
  size_t size[3];
};

struct FillNode {
  uint64_t target;
  size_t rest[4];
};

struct AllocateNode {
  size_t pool[13];
  size_t bytes;
  uint64_t address;
};

std::vector<void*> nodes_of(jlong graph, int wanted) {
  size_t count = 0;
  cu("cuGraphGetNodes", graph, nullptr, &count);
  std::vector<void*> all(count), found;
  if (count) cu("cuGraphGetNodes", graph, all.data(), &count);
  for (void* node : all) {
    int type = 0;
    cu("cuGraphNodeGetType", node, &type);
    if (type > kFill && type != kEmpty && type != kAllocate && type != kFree) {
      throw std::runtime_error("It calls the host, or waits for other streams.");
    }
    if (type == wanted) found.push_back(node);
  }
  return found;
}

// A copy of a kernel node's arguments, as words, any of which may be an address.
class Arguments {
 public:
  explicit Arguments(void* node) : node_(node) {
    cu("cuGraphKernelNodeGetParams_v2", node, &launch_);
    if (launch_.parameters) {
      for (size_t i = 0, bytes; (bytes = parameter_bytes(i)) > 0; i++) add(launch_.parameters[i], bytes);
    } else if (launch_.extra) {
      void* buffer = nullptr;
      for (void** entry = launch_.extra; *entry; entry += 2) {
        if (*entry == reinterpret_cast<void*>(kBuffer)) buffer = entry[1];
        if (*entry == reinterpret_cast<void*>(kBufferSize)) buffer_bytes_ = *static_cast<size_t*>(entry[1]);
      }
      if (buffer) add(buffer, buffer_bytes_);
    }
  }

  std::vector<uint64_t> words;

  // Gives the node the words as they are now.
  void store() {
    std::vector<void*> places;
    for (size_t start : starts_) places.push_back(words.data() + start);
    void* extra[] = {reinterpret_cast<void*>(kBuffer), words.data(), reinterpret_cast<void*>(kBufferSize), &buffer_bytes_, nullptr};
    launch_.extra = launch_.parameters ? nullptr : extra;
    launch_.parameters = launch_.parameters ? places.data() : nullptr;
    cu("cuGraphKernelNodeSetParams_v2", node_, &launch_);
  }

 private:
  static constexpr uintptr_t kBuffer = 1, kBufferSize = 2;

  // 0 after the last.
  size_t parameter_bytes(size_t index) const {
    constexpr int kInvalidValue = 1;
    const char* name = launch_.function ? "cuFuncGetParamInfo" : "cuKernelGetParamInfo";
    size_t offset = 0, bytes = 0;
    int error = try_cu(name, launch_.function ? launch_.function : launch_.kernel, index, &offset, &bytes);
    if (error == kInvalidValue) return 0;
    require(name, error);
    return std::max<size_t>(bytes, 1);
  }

  void add(const void* argument, size_t bytes) {
    starts_.push_back(words.size());
    words.resize(words.size() + (bytes + 7) / 8);
    memcpy(words.data() + starts_.back(), argument, bytes);
  }

  void* node_;
  KernelNode launch_{};
  std::vector<size_t> starts_;
  size_t buffer_bytes_ = 0;
};

// Sorts the memory that a graph refers to. Its own nodes' allocations, mapped pages and a driver's pool are nobody's
// private memory: the libraries take that with cudaMalloc.
//
// A kernel's arguments have no types here, and their padding has whatever was on the stack. So a small number beside the
// upper half of an old address can look like a pointer, and changing it would ruin the kernel. Only the very start of an
// allocation counts as sure.
class Survey {
 public:
  explicit Survey(jlong graph) {
    for (void* node : nodes_of(graph, kAllocate)) {
      AllocateNode allocation{};
      cu("cuGraphMemAllocNodeGetParams", node, &allocation);
      known_[allocation.address] = {allocation.bytes};
    }
  }

  // A kernel's word that is no address is passed over.
  void add(uint64_t word, bool of_kernel) {
    constexpr uint64_t kMiB = 1 << 20;
    auto found = word >> 32 == 0 || word >> 57 != 0 ? known_.end() : find(word);
    if (found == known_.end()) {
      if (!of_kernel) throw std::runtime_error("It copies to or from the host.");
      return;
    }
    Allocation& allocation = found->second;
    bool like_a_number = of_kernel && (word % 16 != 0 || static_cast<uint32_t>(word) < kMiB);
    bool is_workspace = allocation.on_host || (allocation.bytes >= 8 * kMiB && allocation.bytes % kMiB == 0);
    if (!allocation.is_private || (like_a_number && is_workspace)) return;
    allocation.is_used = true;
    allocation.is_fixed |= !of_kernel || allocation.on_host || like_a_number || word != found->first;
  }

  // For each private allocation that is used: its start, its size, and 1 unless it can be moved.
  std::vector<jlong> result() const {
    std::vector<jlong> all;
    for (const auto& [start, allocation] : known_) {
      if (!allocation.is_used) continue;
      all.insert(all.end(), {static_cast<jlong>(start), static_cast<jlong>(allocation.bytes), allocation.is_fixed});
    }
    return all;
  }

 private:
  struct Allocation {
    size_t bytes;
    bool is_private = false, on_host = false, is_used = false, is_fixed = false;
  };

  using Allocations = std::map<uint64_t, Allocation>;

  Allocations::iterator find(uint64_t address) {
    auto below = known_.upper_bound(address);
    if (below != known_.begin() && (--below, address - below->first < below->second.bytes)) return below;
    // The memory's type, its allocation's start and size, and its pool.
    int type = kUnknown, attributes[] = {2, 11, 12, 17};
    uint64_t start = 0;
    size_t bytes = 0;
    void *pool = nullptr, *page = nullptr, *answers[] = {&type, &start, &bytes, &pool};
    if (try_cu("cuPointerGetAttributes", 4u, attributes, answers, address) || type == kUnknown) return known_.end();
    bool is_mapped = !pool && !try_cu("cuMemRetainAllocationHandle", &page, address);
    if (is_mapped) cu("cuMemRelease", page);
    return known_.insert_or_assign(start, Allocation{bytes, !pool && !is_mapped, type == kHost}).first;
  }

  Allocations known_;
};

}  // namespace
}  // namespace cudapool

using namespace cudapool;

NATIVE(void, CudaGraphs_begin)(JNIEnv* env, jclass, jlong stream) {
  constexpr int kRelaxed = 2;
  guarded(env, [&] { cu("cuStreamBeginCapture_v2", stream, kRelaxed); });
}

NATIVE(jlong, CudaGraphs_end)(JNIEnv* env, jclass, jlong stream) {
  return guarded(env, [&] {
    jlong graph = 0;
    cu("cuStreamEndCapture", stream, &graph);
    return graph;
  });
}

NATIVE(jlongArray, CudaGraphs_allocationsIn)(JNIEnv* env, jclass, jlong graph) {
  return guarded(env, [&] {
    Survey survey(graph);
    for (void* node : nodes_of(graph, kCopy)) {
      CopyNode copy{};
      cu("cuGraphMemcpyNodeGetParams", node, &copy);
      if (copy.source.memory_type == kHost || copy.target.memory_type == kHost) {
        throw std::runtime_error("It copies to or from the host.");
      }
      survey.add(copy.source.device, false);
      survey.add(copy.target.device, false);
    }
    for (void* node : nodes_of(graph, kFill)) {
      FillNode fill{};
      cu("cuGraphMemsetNodeGetParams", node, &fill);
      survey.add(fill.target, false);
    }
    for (void* node : nodes_of(graph, kKernel)) {
      Arguments arguments(node);
      for (uint64_t word : arguments.words) survey.add(word, true);
    }
    return array_of(env, survey.result());
  });
}

NATIVE(void, CudaGraphs_move)(JNIEnv* env, jclass, jlong graph, jlong from, jlong to) {
  guarded(env, [&] {
    for (void* node : nodes_of(graph, kKernel)) {
      Arguments arguments(node);
      auto& words = arguments.words;
      if (std::find(words.begin(), words.end(), static_cast<uint64_t>(from)) == words.end()) continue;
      std::replace(words.begin(), words.end(), static_cast<uint64_t>(from), static_cast<uint64_t>(to));
      arguments.store();
    }
  });
}

NATIVE(jlong, CudaGraphs_instantiate)(JNIEnv* env, jclass, jlong graph) {
  return guarded(env, [&] {
    jlong executable = 0;
    cu("cuGraphInstantiateWithFlags", &executable, graph, uint64_t{0});
    return executable;
  });
}

NATIVE(void, CudaGraphs_destroy)(JNIEnv* env, jclass, jlong graph) {
  guarded(env, [&] { cu("cuGraphDestroy", graph); });
}

NATIVE(void, CudaGraphs_trim)(JNIEnv* env, jclass, jint device) {
  guarded(env, [&] { cu("cuDeviceGraphMemTrim", device); });
}
