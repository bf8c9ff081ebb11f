// The native side of the benchmarks. `bundle/run bench` builds it.
#include <iostream>
#include <sstream>

#include "modes.h"
#include "support.h"

static char const USAGE[] = R"(Usage: peers PEER

Prints "done", then reads a mode and its arguments from each line, parted by tabs, and prints "done" after each result.

  pair                 allocate and free 1 MiB in a loop
  replay FILE          replay a log: peak reserved, and warm time
  busy FILE            replay a log with a 20 microsecond kernel behind every allocation
  request LOAD BYTES   upload, three tiny kernels, download and wait

LOAD is three arguments: threads, milliseconds of warm-up and measured milliseconds.
PEER is torch, driver-pool or ceiling, whose requests have their device and pinned buffers in advance.)";

using Words = std::vector<std::string>;

static size_t number(std::string const& word) {
  char* end;
  long long value = strtoll(word.c_str(), &end, 10);
  if (*end || value <= 0) fail(word + " is not a positive whole number.");
  return value;
}

static void measure(std::string const& peer, Words const& words) {
  auto is = [&](char const* mode, size_t arguments) { return words.size() == arguments + 1 && words[0] == mode; };
  auto load = [&] { return Load{int(number(words[1])), number(words[2]) / 1e3, number(words[3]) / 1e3}; };
  auto whole_words = [](size_t bytes) { return (bytes + 3) / 4 * 4; };
  if (is("pair", 0)) measure_pairs(*open_peer(peer));
  else if (is("replay", 1)) measure_replay(*open_peer(peer), words[1]);
  else if (is("busy", 1)) measure_busy(*open_peer(peer), words[1]);
  else if (is("request", 4) && peer == "ceiling") measure_requests(nullptr, load(), whole_words(number(words[4])));
  else if (is("request", 4)) measure_requests(open_peer(peer).get(), load(), whole_words(number(words[4])));
  else fail(USAGE);
}

// The driver loads a kernel at its first launch, and only once the device is idle.
static void load_kernels() {
  void* word;
  CHECK_CUDA(cudaMalloc(&word, 4));
  launch_increment(stream_number(0), word, 1);
  launch_spin(stream_number(0), 0);
  CHECK_CUDA(cudaGetLastError());
  CHECK_CUDA(cudaDeviceSynchronize());
  CHECK_CUDA(cudaFree(word));
}

static void serve(std::string const& peer) {
  for (std::string line; puts("done"), fflush(stdout), std::getline(std::cin, line);) {
    Words words;
    std::istringstream in(line);
    for (std::string word; std::getline(in, word, '\t');) words.push_back(word);
    measure(peer, words);
  }
}

int main(int argc, char** argv) {
  if (argc != 2) fail(USAGE);
  CHECK_CUDA(cudaSetDevice(0));
  load_kernels();
  serve(argv[1]);
}
