// Allocating and freeing 1 MiB in a loop.
#include "modes.h"
#include "support.h"

void measure_pairs(Peer& peer) {
  constexpr int PAIRS = 1'000'000;
  CUstream stream = stream_number(0);
  auto repeat = [&](int count) {
    for (int i = 0; i < count; i++) peer.free(peer.allocate(1 << 20, stream), 1 << 20, stream);
  };
  repeat(PAIRS / 2);
  double start = seconds();
  repeat(PAIRS);
  printf("ns=%.1f\n", (seconds() - start) * 1e9 / PAIRS);
}
