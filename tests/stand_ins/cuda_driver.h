// A stand-in for libcuda that keeps "device" memory on the host and records what it is asked.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace logos {

/// The library exports one of these, as `stand_in_card`.
struct StandInCard {
  int driver_version = 13000;
  int capability = 9;
  std::string failing_call;  ///< It gives `failure`.
  int failure = 0;
  int parameters = 0;  ///< How many each kernel takes.

  struct Launch {
    std::string kernel;
    unsigned blocks;
    unsigned threads;
    std::vector<uint64_t> parameters;
  };
  std::vector<Launch> launches;
  size_t finished_launches = 0;
  int contexts = 0;
  int modules = 0;
  int allocations = 0;
};

}  // namespace logos
