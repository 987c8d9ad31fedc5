// Hopper's copy engine (TMA), and the signals (mbarriers) that tell when its copies have landed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "runtime/devices/gpu.h"

namespace logos::simulate {

/// Simulates one block's copies. A copy completes only when a thread waits for it, and its
/// destination holds NaNs until then, which exposes a missing wait. Each call returns a description
/// of its misuse, or null. A signal is identified by its address.
class CopyEngine {
 public:
  struct Box {
    std::span<std::byte> to;
    TensorMap map;
    const Memory* from;
    int64_t row;
    int64_t col;
  };

  bool is_idle() const { return signals_.empty(); }

  const char* create(uint32_t signal);
  const char* destroy(uint32_t signal);
  const char* expect(uint32_t signal, uint32_t bytes);
  const char* start(uint32_t signal, const Box& box);
  const char* await(uint32_t signal, uint32_t phase);

 private:
  struct Signal {
    uint32_t phase = 0;
    int64_t missing_bytes = 0;
    std::vector<Box> boxes;
  };

  std::map<uint32_t, Signal> signals_;
};

}  // namespace logos::simulate
