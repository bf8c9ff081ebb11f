// The measurements, which main.cpp describes. Each prints one line of KEY=VALUE.
#pragma once
#include <string>

#include "peer.h"

// How many threads run, for how many seconds of warm-up, and then for how many measured ones.
struct Load {
  int threads;
  double warm, measured;
};

void measure_pairs(Peer& peer);
void measure_replay(Peer& peer, std::string const& file);
void measure_busy(Peer& peer, std::string const& file);
// With no peer, each thread has its device and pinned buffers in advance.
void measure_requests(Peer* peer, Load load, size_t bytes);
