// Keeps the blocks that a guest frees for its next request of the same size on the same stream. Amid a model's work
// the way into Java is out of the processor's caches, and costs more than all of the guest's own allocator.
//
// FrontCache.java says which blocks may be kept, how many, and when they must come back.
#pragma once

#include <jni.h>

#include <cstddef>

namespace cudapool {

class Front;

enum class Freed { kKept, kForJava, kForJavaAndFull };

// libtorch's cache for a device, or null before its first block. It is never deleted.
Front* front_of(int device) noexcept;

// A kept block, or null.
void* take_kept(Front& front, size_t bytes, void* stream) noexcept;

// Notes a block from Java that may be kept once it is freed.
void note_keepable(Front& front, void* address, size_t bytes, void* stream) noexcept;

// Makes a block one that Java must free.
void forget_keepable(void* address) noexcept;

Freed keep(void* address) noexcept;

// As keep, for a block that only one cache may know.
Freed keep(Front& front, void* address) noexcept;

// A native method, which makes a cache libtorch's for a device.
void JNICALL set_front_of(JNIEnv*, jclass, jint device, jlong front);

}  // namespace cudapool
