// What launches, whole requests and waits cost in native code, with a stream for each thread.
#include <cstring>
#include <ctime>
#include <future>

#include "modes.h"
#include "support.h"

namespace {

// What one thread does over and over.
struct Worker {
  virtual ~Worker() = default;
  virtual void step() = 0;
};

// Waits for a stream by spinning, which is CUDA's default, or asleep on an event.
class Waiter {
  CUstream stream;
  CUevent event = nullptr;

 public:
  Waiter(CUstream stream, bool sleeping) : stream(stream) {
    if (sleeping) CHECK_CUDA(cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING));
  }
  ~Waiter() {
    if (event) cuEventDestroy(event);
  }
  void wait() {
    if (event) CHECK_CUDA(cuEventRecord(event, stream));
    CHECK_CUDA(event ? cuEventSynchronize(event) : cuStreamSynchronize(stream));
  }
};

struct Launches : Worker {
  static constexpr int BATCH = 100, WORDS = 256;
  CUstream stream;
  void* words;
  unsigned launched = 0;

  explicit Launches(CUstream stream) : stream(stream) {
    CHECK_CUDA(cudaMalloc(&words, 4 * WORDS));
    CHECK_CUDA(cudaMemsetAsync(words, 0, 4 * WORDS, stream));
  }
  ~Launches() override {
    unsigned counted;
    CHECK_CUDA(cudaMemcpy(&counted, words, 4, cudaMemcpyDeviceToHost));
    if (counted != launched) fail("Launches were lost.");
    cudaFree(words);
  }
  void step() override {
    for (int i = 0; i < BATCH; i++) launch_increment(stream, words, WORDS);
    CHECK_CUDA(cuStreamSynchronize(stream));
    launched += BATCH;
  }
};

struct Request : Worker {
  Peer* peer;
  CUstream stream;
  size_t bytes;
  Waiter waiter;
  std::vector<unsigned> input, output;
  void *pinned = nullptr, *fixed = nullptr;

  Request(Peer* peer, CUstream stream, size_t bytes, bool sleeping)
      : peer(peer), stream(stream), bytes(bytes), waiter(stream, sleeping), input(bytes / 4), output(bytes / 4) {
    if (peer) return;
    CHECK_CUDA(cudaMallocHost(&pinned, bytes));
    CHECK_CUDA(cudaMalloc(&fixed, bytes));
  }
  ~Request() override {
    if (peer) return;
    cudaFreeHost(pinned);
    cudaFree(fixed);
  }
  void step() override {
    input.front() = ++input.back();
    void* buffer = peer ? peer->allocate(bytes, stream) : fixed;
    if (!peer) memcpy(pinned, input.data(), bytes);
    CHECK_CUDA(cudaMemcpyAsync(buffer, peer ? input.data() : pinned, bytes, cudaMemcpyHostToDevice, stream));
    for (int i = 0; i < 3; i++) launch_increment(stream, buffer, input.size());
    CHECK_CUDA(cudaMemcpyAsync(peer ? output.data() : pinned, buffer, bytes, cudaMemcpyDeviceToHost, stream));
    waiter.wait();
    if (peer) peer->free(buffer, bytes, stream);
    else memcpy(output.data(), pinned, bytes);
    if (output.front() != input.front() + 3 || output.back() != input.back() + 3) fail("A request came back wrong.");
  }
};

struct LongKernel : Worker {
  CUstream stream;
  long long millis;
  Waiter waiter;

  LongKernel(CUstream stream, int millis, bool sleeping) : stream(stream), millis(millis), waiter(stream, sleeping) {}
  void step() override {
    launch_spin(stream, millis * 1'000'000);
    waiter.wait();
  }
};

// Runs a worker on each thread, and meanwhile `during(end)` on this one. Returns the steps a second. A step that
// crosses an edge of the measured time counts in part.
template <typename Make, typename During>
double run(Load load, Make make, During during) {
  std::vector<std::unique_ptr<Worker>> workers;
  for (int t = 0; t < load.threads; t++) workers.push_back(make(stream_number(t)));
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
        workers[t]->step();
        end = seconds();
        if (end > from && end > start) done += (std::min(end, to) - std::max(start, from)) / (end - start);
      }
      steps[t] = done;
    });
  for (auto& arrival : arrivals) arrival.wait();
  double from = seconds() + load.warm, total = 0;
  opening.set_value(from);
  sleep_until(from);
  during(from + load.measured);
  for (auto& thread : threads) thread.join();
  for (double done : steps) total += done;
  return total / load.measured;
}

template <typename Make>
void print_rate(Load load, int units, Make make) {
  double cores = 0;
  double rate = run(load, make, [&](double end) {
    double start = seconds(), cpu = clock();
    sleep_until(end);
    cores = (clock() - cpu) / CLOCKS_PER_SEC / (seconds() - start);
  });
  printf("per_s=%.1f cores=%.3f\n", rate * units, cores);
}

}  // namespace

void measure_launches(Load load) {
  print_rate(load, Launches::BATCH, [](CUstream stream) { return std::make_unique<Launches>(stream); });
}

void measure_requests(Peer* peer, Load load, size_t bytes) {
  print_rate(load, 1, [&](CUstream stream) { return std::make_unique<Request>(peer, stream, bytes, false); });
}

void measure_waits(Load load, bool sleeping) {
  print_rate(load, 1, [&](CUstream stream) { return std::make_unique<LongKernel>(stream, 20, sleeping); });
}

void measure_beside(Load load, size_t bytes) {
  Request request(nullptr, stream_number(load.threads), bytes, true);
  request.step();
  std::vector<double> times;
  run(load, [](CUstream stream) { return std::make_unique<LongKernel>(stream, 100, true); }, [&](double end) {
    do {
      double start = seconds();
      request.step();
      times.push_back(seconds() - start);
      sleep_until(seconds() + 0.007);
    } while (seconds() < end);
  });
  printf("median_ms=%.4f worst_ms=%.4f\n", median(times) * 1e3, *std::max_element(times.begin(), times.end()) * 1e3);
}
