// Replays of an allocation log, which is plain CSV.
#include <cstring>
#include <fstream>
#include <unordered_map>

#include "modes.h"
#include "support.h"

namespace {

struct Log {
  struct Event {
    bool allocate;
    size_t slot, size;
    CUstream stream;
  };
  std::vector<Event> events;
  size_t slots = 0, peak_live = 0;

  explicit Log(std::string const& file) {
    std::ifstream in(file);
    std::unordered_map<size_t, Event> live;
    std::unordered_map<size_t, size_t> streams;
    size_t live_bytes = 0, size;
    char action[32], pointer[32], handle[32];
    for (std::string line; std::getline(in, line);) {
      if (sscanf(line.c_str(), "%*[^,],%*[^,],%31[^,],%31[^,],%zu,%31s", action, pointer, &size, handle) != 4) continue;
      size_t address = strtoull(pointer, nullptr, 16);
      bool allocate = address && !strcmp(action, "allocate");
      if (!allocate && (strcmp(action, "free") || !live.count(address))) continue;
      CUstream stream = stream_number(streams.emplace(strtoull(handle, nullptr, 16), streams.size()).first->second);
      if (allocate) {
        events.push_back(live[address] = {true, slots++, size, stream});
        peak_live = std::max(peak_live, live_bytes += size);
      } else {
        events.push_back({false, live[address].slot, live[address].size, stream});
        live_bytes -= live[address].size;
        live.erase(address);
      }
    }
    if (events.empty()) fail(file + " has no allocations. Name a log in plain CSV.");
    for (auto& [address, e] : live) events.push_back({false, e.slot, e.size, e.stream});
  }

  // Returns the seconds taken to queue it all, or a negative number when the peer ran out of memory.
  double replay(Peer& peer, bool busy = false) const {
    std::vector<void*> held(slots);
    bool failed = false;
    double start = seconds();
    for (auto& e : events) {
      if (e.allocate && !failed) {
        failed = !(held[e.slot] = peer.allocate(e.size, e.stream)) && e.size;
        if (busy) launch_spin(e.stream, 20'000);
      } else if (!e.allocate && held[e.slot]) {
        peer.free(held[e.slot], e.size, e.stream);
      }
    }
    double taken = seconds() - start;
    CHECK_CUDA(cuCtxSynchronize());
    return failed ? -1 : taken;
  }

  double replay_or_fail(Peer& peer, bool busy = false) const {
    double taken = replay(peer, busy);
    if (taken < 0) fail("The log does not fit in the device's free memory.");
    return taken;
  }
};

}  // namespace

void measure_replay(Peer& peer, std::string const& file) {
  Log log(file);
  double cold = log.replay_or_fail(peer), reserved = peer.peak_reserved();
  std::vector<double> warm;
  for (int i = 0; i < 5; i++) warm.push_back(log.replay_or_fail(peer));
  printf("reserved/live=%.3f cold_ms=%.1f warm_ns/event=%.0f\n", reserved / log.peak_live, cold * 1e3,
         median(warm) * 1e9 / log.events.size());
}

void measure_busy(Peer& peer, std::string const& file) {
  Log log(file);
  log.replay_or_fail(peer, true);
  double start = seconds();
  log.replay_or_fail(peer, true);
  double taken = seconds() - start;
  printf("reserved/live=%.3f warm_ms=%.2f\n", double(peer.peak_reserved()) / log.peak_live, taken * 1e3);
}

void measure_fit(std::string const& peer, std::string const& file) {
  Log log(file);
  for (double ratio : {1.01, 1.02, 1.03, 1.05, 1.075, 1.1, 1.15, 1.2, 1.3, 1.4, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0}) {
    if (log.replay(*open_peer(peer, size_t(log.peak_live * ratio) >> 21 << 21)) >= 0) {
      printf("limit/live=%.3f\n", ratio);
      return;
    }
  }
  puts("limit/live>4");
}
