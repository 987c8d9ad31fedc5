// A device whose driver compiles kernels from text.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/device.h"

namespace logos {

/// A kernel in the text. It is launched as one block of `threads` for each task.
struct GpuEntry {
  std::string name;
  int64_t threads;
};

class Gpu : public Device {
 public:
  virtual std::vector<KernelHandle> load(const std::string& text,
                                         std::span<const GpuEntry> entries) = 0;
};

}  // namespace logos
