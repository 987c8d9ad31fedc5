// A device whose driver compiles kernels from text.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/devices/device.h"

namespace logos {

/// Describes a 16-bit buffer to Hopper's TMA. It copies boxes of `kBoxCols` columns to shared
/// memory with the 128-byte swizzle, and fills in zeros outside the buffer.
struct TensorMap {
  static constexpr int64_t kBoxCols = 64;
  static constexpr int64_t kMostBoxRows = 256;
  static constexpr int64_t kBytes = 128;  ///< Of the parameter that describes it to a kernel.

  int buffer;  ///< Among the kernel's.
  int64_t cols;
  int64_t row_stride;
  int64_t box_rows;

  bool operator==(const TensorMap&) const = default;

  /// A caller's buffer holds only the rows that it has in this run.
  int64_t rows_in(const Memory& memory) const { return (memory.bytes / 2 - cols) / row_stride + 1; }
};

/// A kernel in the text. It is launched as one block of `threads` for each task, and is given
/// its buffers and then the address of its arguments.
struct GpuEntry {
  std::string name;
  int64_t threads;
  bool starts_early = false;         ///< It waits by itself for the launches before it.
  bool takes_values = false;         ///< Its arguments themselves follow the buffers.
  int64_t dynamic_shared_bytes = 0;  ///< Shared memory that its text leaves for the launch to give.
  std::vector<TensorMap> tensor_maps{};  ///< These are its last parameters.
};

class Gpu : public Device {
 public:
  /// The GPU's model, such as "NVIDIA H100 80GB HBM3".
  virtual std::string name() const = 0;

  virtual std::vector<KernelHandle> load(const std::string& text,
                                         std::span<const GpuEntry> entries) = 0;
};

}  // namespace logos
