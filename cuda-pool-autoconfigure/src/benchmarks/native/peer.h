#pragma once
#include <cuda.h>

#include <cstddef>
#include <memory>
#include <string>

// One allocator under measurement. `allocate` returns null when it is out of memory.
struct Peer {
  virtual ~Peer() = default;
  virtual void* allocate(size_t size, CUstream stream) = 0;
  virtual void free(void* address, size_t size, CUstream stream) = 0;
  virtual size_t peak_reserved() = 0;
};

// A new, empty allocator, which gives all its memory back when it is destroyed.
std::unique_ptr<Peer> open_peer(std::string const& name);
std::unique_ptr<Peer> open_torch();
