#pragma once

#include <cstddef>
#include <new>

namespace cudapool {

// std::allocator would need a newer libstdc++ than the bridge asks for.
template <class T>
struct PlainAllocator {
  using value_type = T;
  PlainAllocator() = default;
  template <class Other>
  PlainAllocator(const PlainAllocator<Other>&) {}
  T* allocate(size_t count) { return static_cast<T*>(::operator new(count * sizeof(T))); }
  void deallocate(T* memory, size_t) { ::operator delete(memory); }
};

}  // namespace cudapool
