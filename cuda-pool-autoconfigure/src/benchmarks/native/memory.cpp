// Allocations and copies on their own.
#include <atomic>

#include "modes.h"
#include "support.h"

void measure_pairs(Peer& peer, int threads) {
  std::atomic<long> pairs{0};
  std::atomic<int> phase{0};
  std::vector<std::thread> workers;
  for (int t = 0; t < threads; t++)
    workers.emplace_back([&, stream = stream_number(t)] {
      CHECK_CUDA(cudaSetDevice(0));
      long done = 0;
      for (int now; (now = phase.load(std::memory_order_relaxed)) < 2; done += now)
        peer.free(peer.allocate(1 << 20, stream), 1 << 20, stream);
      pairs += done;
    });
  sleep_until(seconds() + 0.3);
  double start = seconds();
  phase = 1;
  sleep_until(start + 0.7);
  phase = 2;
  double taken = seconds() - start;
  for (auto& worker : workers) worker.join();
  printf("Mpairs/s=%.4f\n", pairs / taken / 1e6);
}

void measure_big(Peer& peer, size_t bytes) {
  CUstream stream = stream_number(0);
  double start = seconds();
  void* address = peer.allocate(bytes, stream);
  double taken = seconds() - start;
  if (!address) fail("The device has no room for " + std::to_string(bytes) + " bytes.");
  peer.free(address, bytes, stream);
  printf("allocate_ms=%.2f\n", taken * 1e3);
}

void measure_copies(size_t bytes) {
  // Kept between rounds, since touching new pages takes longer than the copies.
  static std::vector<char> input, output;
  input.resize(bytes, 1);
  output.assign(bytes, 0);
  CUstream stream = stream_number(0);
  CUdeviceptr buffer;
  CHECK_CUDA(cuMemAlloc(&buffer, bytes));
  std::vector<double> up, down;
  for (int i = 0; i < 3; i++) {
    double start = seconds();
    CHECK_CUDA(cuMemcpyHtoDAsync(buffer, input.data(), bytes, stream));
    CHECK_CUDA(cuStreamSynchronize(stream));
    double turn = seconds();
    CHECK_CUDA(cuMemcpyDtoHAsync(output.data(), buffer, bytes, stream));
    CHECK_CUDA(cuStreamSynchronize(stream));
    down.push_back(seconds() - turn);
    up.push_back(turn - start);
  }
  CHECK_CUDA(cuMemFree(buffer));
  if (input != output) fail("A copy came back wrong.");
  printf("up_GB/s=%.3f down_GB/s=%.3f\n", bytes / median(up) / 1e9, bytes / median(down) / 1e9);
}
