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

  // Returns the seconds taken to queue it all.
  double replay(Peer& peer, bool busy = false) const {
    std::vector<void*> held(slots);
    double start = seconds();
    for (auto& e : events) {
      if (e.allocate) {
        if (!(held[e.slot] = peer.allocate(e.size, e.stream)) && e.size) fail("The log does not fit on the device.");
        if (busy) launch_spin(e.stream, 20'000);
      } else if (held[e.slot]) {
        peer.free(held[e.slot], e.size, e.stream);
      }
    }
    double taken = seconds() - start;
    CHECK_CUDA(cuCtxSynchronize());
    return taken;
  }
};

}  // namespace

void measure_replay(Peer& peer, std::string const& file) {
  Log log(file);
  log.replay(peer);
  double reserved = peer.peak_reserved();
  std::vector<double> warm;
  for (int i = 0; i < 5; i++) warm.push_back(log.replay(peer));
  printf("reserved/live=%.3f warm_ns/event=%.0f\n", reserved / log.peak_live, median(warm) * 1e9 / log.events.size());
}

void measure_busy(Peer& peer, std::string const& file) {
  Log log(file);
  log.replay(peer, true);
  double start = seconds();
  log.replay(peer, true);
  double taken = seconds() - start;
  printf("reserved/live=%.3f warm_ms=%.2f\n", double(peer.peak_reserved()) / log.peak_live, taken * 1e3);
}
