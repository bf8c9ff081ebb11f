// What every measurement needs: the clock, streams, kernels and checked calls.
#pragma once
#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

// Ends the process from any thread, so that no figure comes from work that failed.
[[noreturn]] inline void fail(std::string const& cause) {
  fflush(stdout);
  fprintf(stderr, "%s\n", cause.c_str());
  _Exit(1);
}

#define CHECK_CUDA(call)                                                                    \
  do {                                                                                      \
    if (int status = int(call)) fail(#call " failed with error " + std::to_string(status)); \
  } while (false)

inline double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values.at(values.size() / 2);
}

// The process's stream of that number. For the main thread only.
inline CUstream stream_number(size_t number) {
  static std::vector<CUstream> streams;
  while (streams.size() <= number) CHECK_CUDA(cuStreamCreate(&streams.emplace_back(), CU_STREAM_NON_BLOCKING));
  return streams[number];
}

void launch_increment(CUstream stream, void* words, size_t count);
void launch_spin(CUstream stream, long long nanos);
