#include "front.h"

#include <atomic>
#include <cstdint>
#include <iterator>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "jvm.h"
#include "plain_allocator.h"

namespace cudapool {

using Addresses = std::vector<jlong, PlainAllocator<jlong>>;

// Its lock is taken last, and never held across a call into Java.
class Front {
 public:
  struct Bounds {
    size_t alignment, largest_small, most_small_bytes, most_large, most_blocks;
  };

  explicit Front(Bounds bounds) : bounds_(bounds) { leaving_.reserve(bounds.most_blocks); }

  std::atomic<jlong> bytes{0}, blocks{0}, hits{0};

  void set_open(bool open) {
    Lock lock(mutex_);
    open_ = open;
  }

  void* take(size_t wanted, void* stream) {
    Lock lock(mutex_);
    for (Entry** link = &list_of(wanted); open_ && *link; link = &(*link)->next) {
      if ((*link)->bytes == wanted && (*link)->stream == stream) {
        add(hits, 1);
        return unlink(link);
      }
    }
    return nullptr;
  }

  void note(void* address, size_t size, void* stream) {
    Lock lock(mutex_);
    entries_.emplace(address, Entry{address, size, stream, nullptr, false});
  }

  void forget(void* address) {
    Lock lock(mutex_);
    auto found = entries_.find(address);
    if (found != entries_.end() && !found->second.kept) entries_.erase(found);
  }

  Freed keep(void* address) {
    Lock lock(mutex_);
    auto found = entries_.find(address);
    if (found == entries_.end()) return Freed::kForJava;
    Entry& entry = found->second;
    // Freed twice.
    if (entry.kept) return Freed::kKept;
    if (!open_ || static_cast<size_t>(blocks) >= bounds_.most_blocks || small_bytes_ > bounds_.most_small_bytes) {
      entries_.erase(found);
      return open_ ? Freed::kForJavaAndFull : Freed::kForJava;
    }
    Entry*& first = is_large(entry.bytes) && length(large_) >= bounds_.most_large ? surplus_ : list_of(entry.bytes);
    entry.next = first;
    first = &entry;
    count(entry, true);
    return Freed::kKept;
  }

  // Moves the kept blocks out, or only the large ones. One thread at a time calls it.
  const Addresses& release(bool all) {
    Lock lock(mutex_);
    leaving_.clear();
    release(large_);
    release(surplus_);
    for (size_t i = 0; all && blocks > 0 && i < std::size(small_); i++) release(small_[i]);
    return leaving_;
  }

 private:
  using Lock = std::lock_guard<std::mutex>;

  struct Entry {
    void* address;
    size_t bytes;
    void* stream;
    Entry* next;
    bool kept;
  };

  // Only the lock's holder writes a figure, so no atomic addition is needed.
  static void add(std::atomic<jlong>& figure, jlong amount) { figure.store(figure + amount, std::memory_order_release); }

  static size_t length(const Entry* list) { return list ? 1 + length(list->next) : 0; }

  bool is_large(size_t size) const { return size > bounds_.largest_small; }

  Entry*& list_of(size_t size) { return is_large(size) ? large_ : small_[(size * UINT64_C(0x9E3779B97F4A7C15)) >> 56]; }

  void count(Entry& entry, bool kept) {
    entry.kept = kept;
    size_t size = (entry.bytes + bounds_.alignment - 1) & ~(bounds_.alignment - 1);
    if (!is_large(entry.bytes)) small_bytes_ = kept ? small_bytes_ + size : small_bytes_ - size;
    add(bytes, kept ? static_cast<jlong>(size) : -static_cast<jlong>(size));
    add(blocks, kept ? 1 : -1);
  }

  void* unlink(Entry** link) {
    Entry& entry = **link;
    *link = entry.next;
    count(entry, false);
    return entry.address;
  }

  void release(Entry*& first) {
    while (first) {
      void* address = unlink(&first);
      entries_.erase(address);
      leaving_.push_back(reinterpret_cast<jlong>(address));
    }
  }

  std::mutex mutex_;
  bool open_ = false;
  const Bounds bounds_;
  size_t small_bytes_ = 0;
  // The blocks that libtorch holds and that may be kept, and the kept ones.
  std::unordered_map<void*, Entry, std::hash<void*>, std::equal_to<>, PlainAllocator<std::pair<void* const, Entry>>> entries_;
  // Lists of kept blocks, the last freed first.
  Entry* small_[256] = {};
  Entry* large_ = nullptr;
  // Large blocks that only wait for the next release.
  Entry* surplus_ = nullptr;
  Addresses leaving_;
};

namespace {

constexpr int kMostDevices = 64;

std::atomic<Front*> fronts[kMostDevices];
std::atomic<int> devices_in_use{0};

Front& from(jlong handle) { return *reinterpret_cast<Front*>(handle); }

jlong JNICALL create(JNIEnv* env, jclass, jint device, jint alignment, jint largest_small, jint most_small_bytes,
                     jint most_large, jint most_blocks) {
  return guarded(env, [=] {
    auto size = [](jint number) { return static_cast<size_t>(number); };
    auto* front =
        new Front({size(alignment), size(largest_small), size(most_small_bytes), size(most_large), size(most_blocks)});
    if (device < kMostDevices) {
      for (int seen = devices_in_use; seen <= device && !devices_in_use.compare_exchange_weak(seen, device + 1);) {
      }
      fronts[device] = front;
    }
    return reinterpret_cast<jlong>(front);
  });
}

void JNICALL set_open(JNIEnv*, jclass, jlong front, jboolean open) { from(front).set_open(open); }

jint JNICALL release(JNIEnv* env, jclass, jlong front, jboolean all, jlongArray addresses) {
  const Addresses& released = from(front).release(all);
  auto count = static_cast<jint>(released.size());
  if (count > 0) env->SetLongArrayRegion(addresses, 0, count, released.data());
  return count;
}

template <std::atomic<jlong> Front::*figure>
jlong JNICALL read(JNIEnv*, jclass, jlong front) {
  return from(front).*figure;
}

template <class Function>
JNINativeMethod method(const char* name, const char* signature, Function* function) {
  return {const_cast<char*>(name), const_cast<char*>(signature), reinterpret_cast<void*>(function)};
}

}  // namespace

Front* front_of(int device) noexcept { return device >= 0 && device < kMostDevices ? fronts[device].load() : nullptr; }

void* take_kept(Front& front, size_t bytes, void* stream) noexcept { return front.take(bytes, stream); }

void note_keepable(Front& front, void* address, size_t bytes, void* stream) noexcept {
  try {
    front.note(address, bytes, stream);
  } catch (const std::bad_alloc&) {
    // Java then frees it.
  }
}

// Like keep, it goes by the address alone: a caller in C++ need not name the right device.
void forget_keepable(void* address) noexcept {
  for (int device = 0; device < devices_in_use; device++) {
    if (Front* front = fronts[device]) front->forget(address);
  }
}

Freed keep(void* address) noexcept {
  Freed freed = Freed::kForJava;
  for (int device = 0; device < devices_in_use && freed == Freed::kForJava; device++) {
    if (Front* front = fronts[device]) freed = front->keep(address);
  }
  return freed;
}

bool register_front_methods(JNIEnv* env, jclass type) {
  const JNINativeMethod methods[] = {method("createFront", "(IIIIII)J", create),
                                     method("setFrontOpen", "(JZ)V", set_open),
                                     method("releaseFront", "(JZ[J)I", release),
                                     method("frontBytes", "(J)J", read<&Front::bytes>),
                                     method("frontBlocks", "(J)J", read<&Front::blocks>),
                                     method("frontHits", "(J)J", read<&Front::hits>)};
  return env->RegisterNatives(type, methods, std::size(methods)) == JNI_OK;
}

}  // namespace cudapool
