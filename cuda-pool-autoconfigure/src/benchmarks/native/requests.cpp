// Whole requests in native code. Each thread has a stream, and spins while it waits, which is CUDA's default.
#include <cstring>
#include <future>
#include <thread>

#include "modes.h"
#include "support.h"

namespace {

struct Request {
  Peer* peer;
  CUstream stream;
  size_t bytes;
  std::vector<unsigned> input, output;
  void *pinned = nullptr, *fixed = nullptr;

  Request(Peer* peer, CUstream stream, size_t bytes)
      : peer(peer), stream(stream), bytes(bytes), input(bytes / 4), output(bytes / 4) {
    if (peer) return;
    CHECK_CUDA(cudaMallocHost(&pinned, bytes));
    CHECK_CUDA(cudaMalloc(&fixed, bytes));
  }
  ~Request() {
    if (peer) return;
    cudaFreeHost(pinned);
    cudaFree(fixed);
  }
  void step() {
    input.front() = ++input.back();
    void* buffer = peer ? peer->allocate(bytes, stream) : fixed;
    if (!peer) memcpy(pinned, input.data(), bytes);
    CHECK_CUDA(cudaMemcpyAsync(buffer, peer ? input.data() : pinned, bytes, cudaMemcpyHostToDevice, stream));
    for (int i = 0; i < 3; i++) launch_increment(stream, buffer, input.size());
    CHECK_CUDA(cudaMemcpyAsync(peer ? output.data() : pinned, buffer, bytes, cudaMemcpyDeviceToHost, stream));
    CHECK_CUDA(cuStreamSynchronize(stream));
    if (peer) peer->free(buffer, bytes, stream);
    else memcpy(output.data(), pinned, bytes);
    if (output.front() != input.front() + 3 || output.back() != input.back() + 3) fail("A request came back wrong.");
  }
};

}  // namespace

// A request that crosses an edge of the measured time counts in part.
void measure_requests(Peer* peer, Load load, size_t bytes) {
  std::vector<std::unique_ptr<Request>> requests;
  for (int t = 0; t < load.threads; t++) requests.push_back(std::make_unique<Request>(peer, stream_number(t), bytes));
  std::vector<std::promise<void>> ready(load.threads);
  std::promise<double> opening;
  std::vector<double> steps(load.threads);
  std::vector<std::thread> threads;
  std::shared_future<double> opened = opening.get_future().share();
  std::vector<std::future<void>> arrivals;
  for (auto& one : ready) arrivals.push_back(one.get_future());
  for (int t = 0; t < load.threads; t++)
    threads.emplace_back([&, t, opened] {
      CHECK_CUDA(cudaSetDevice(0));
      ready[t].set_value();
      double from = opened.get(), to = from + load.measured, done = 0;
      for (double start = seconds(), end; start < to; start = end) {
        requests[t]->step();
        end = seconds();
        if (end > from && end > start) done += (std::min(end, to) - std::max(start, from)) / (end - start);
      }
      steps[t] = done;
    });
  for (auto& arrival : arrivals) arrival.wait();
  opening.set_value(seconds() + load.warm);
  for (auto& thread : threads) thread.join();
  double total = 0;
  for (double done : steps) total += done;
  printf("per_s=%.1f\n", total / load.measured);
}
