#include "front.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <iterator>
#include <mutex>
#include <unordered_map>
#include <utility>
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

  // The first three are of the kept blocks. The last is the bytes of the noted ones that the guest holds.
  std::atomic<jlong> bytes{0}, blocks{0}, hits{0}, live{0};

  // The most live bytes since the last call.
  jlong take_peak() {
    Lock lock(mutex_);
    return std::exchange(peak_, live.load());
  }

  void set_open(bool open) {
    Lock lock(mutex_);
    open_ = open;
  }

  void* take(size_t wanted, void* stream) {
    Lock lock(mutex_);
    for (Entry** link = &list_of(wanted); open_ && *link; link = &(*link)->next) {
      if ((*link)->bytes == wanted && (*link)->stream == stream) {
        add(hits, 1);
        hand_out(**link);
        return unlink(link);
      }
    }
    return nullptr;
  }

  void note(void* address, size_t size, void* stream, bool keepable) {
    Lock lock(mutex_);
    auto [entry, is_new] = entries_.emplace(address, Entry{address, size, stream, nullptr, keepable, false});
    if (is_new) hand_out(entry->second);
  }

  bool forget(void* address) {
    Lock lock(mutex_);
    auto found = entries_.find(address);
    if (found == entries_.end() || found->second.kept) return false;
    add(live, -size_of(found->second));
    entries_.erase(found);
    return true;
  }

  Freed keep(void* address) {
    Lock lock(mutex_);
    auto found = entries_.find(address);
    if (found == entries_.end()) return Freed::kForJava;
    Entry& entry = found->second;
    // Freed twice.
    if (entry.kept) return Freed::kKept;
    add(live, -size_of(entry));
    bool wanted = open_ && entry.keepable;
    if (!wanted || static_cast<size_t>(blocks) >= bounds_.most_blocks || small_bytes_ > bounds_.most_small_bytes) {
      entries_.erase(found);
      return wanted ? Freed::kForJavaAndFull : Freed::kForJava;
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
    bool keepable;
    bool kept;
  };

  // Only the lock's holder writes a figure, so no atomic addition is needed.
  static void add(std::atomic<jlong>& figure, jlong amount) { figure.store(figure + amount, std::memory_order_release); }

  static size_t length(const Entry* list) { return list ? 1 + length(list->next) : 0; }

  bool is_large(size_t size) const { return size > bounds_.largest_small; }

  Entry*& list_of(size_t size) { return is_large(size) ? large_ : small_[(size * UINT64_C(0x9E3779B97F4A7C15)) >> 56]; }

  jlong size_of(const Entry& entry) const {
    return static_cast<jlong>((entry.bytes + bounds_.alignment - 1) & ~(bounds_.alignment - 1));
  }

  void hand_out(const Entry& entry) {
    add(live, size_of(entry));
    peak_ = std::max(peak_, live.load());
  }

  void count(Entry& entry, bool kept) {
    entry.kept = kept;
    auto size = static_cast<size_t>(size_of(entry));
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
  jlong peak_ = 0;
  // The noted blocks that the guest holds, and the kept ones.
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

}  // namespace

Front* front_of(int device) noexcept { return device >= 0 && device < kMostDevices ? fronts[device].load() : nullptr; }

void* take_kept(Front& front, size_t bytes, void* stream) noexcept { return front.take(bytes, stream); }

void note_keepable(Front& front, void* address, size_t bytes, void* stream) noexcept {
  try {
    front.note(address, bytes, stream, true);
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

Freed keep(Front& front, void* address) noexcept { return front.keep(address); }

void JNICALL set_front_of(JNIEnv*, jclass, jint device, jlong front) {
  if (device >= kMostDevices) return;
  for (int seen = devices_in_use; seen <= device && !devices_in_use.compare_exchange_weak(seen, device + 1);) {
  }
  fronts[device] = &from(front);
}

}  // namespace cudapool

using namespace cudapool;

NATIVE(jlong, FrontCache_create)
(JNIEnv* env, jclass, jint alignment, jint largest_small, jint most_small_bytes, jint most_large, jint most_blocks) {
  return guarded(env, [=] {
    auto size = [](jint number) { return static_cast<size_t>(number); };
    return reinterpret_cast<jlong>(
        new Front({size(alignment), size(largest_small), size(most_small_bytes), size(most_large), size(most_blocks)}));
  });
}

NATIVE(void, FrontCache_destroy)(JNIEnv*, jclass, jlong front) { delete &from(front); }

NATIVE(void, FrontCache_allow)(JNIEnv*, jobject, jlong front, jboolean open) { from(front).set_open(open); }

NATIVE(jint, FrontCache_release)(JNIEnv* env, jobject, jlong front, jboolean all, jlongArray addresses) {
  const Addresses& released = from(front).release(all);
  auto count = static_cast<jint>(released.size());
  if (count > 0) env->SetLongArrayRegion(addresses, 0, count, released.data());
  return count;
}

NATIVE(void, FrontCache_add)(JNIEnv* env, jobject, jlong front, jlong address, jlong bytes, jboolean keepable) {
  guarded(env, [=] { from(front).note(reinterpret_cast<void*>(address), static_cast<size_t>(bytes), nullptr, keepable); });
}

NATIVE(jboolean, FrontCache_remove)(JNIEnv*, jobject, jlong front, jlong address) {
  return from(front).forget(reinterpret_cast<void*>(address));
}

NATIVE(jlong, FrontCache_bytesOf)(JNIEnv*, jobject, jlong front) { return from(front).bytes; }

NATIVE(jlong, FrontCache_blocksOf)(JNIEnv*, jobject, jlong front) { return from(front).blocks; }

NATIVE(jlong, FrontCache_hitsOf)(JNIEnv*, jobject, jlong front) { return from(front).hits; }

NATIVE(jlong, FrontCache_liveOf)(JNIEnv*, jobject, jlong front) { return from(front).live; }

NATIVE(jlong, FrontCache_peakOf)(JNIEnv*, jobject, jlong front) { return from(front).take_peak(); }
