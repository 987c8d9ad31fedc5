// A device that runs GPU kernels on the host, one block at a time.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codegen/simulate/retarget.h"
#include "codegen/simulate/scheduler.h"
#include "runtime/device.h"

namespace logos::simulate {

/// Scratch buffers, and each block's shared memory, start as NaNs. An access that is misaligned,
/// out of bounds or a write to a constant buffer is an Error, as are threads that never meet.
class Simulator : public HostDevice {
 public:
  /// In reverse, tasks and threads both run from last to first.
  explicit Simulator(bool reverse);

  /// The code comes from the module. The programs give only each kernel's name, buffers and size.
  std::vector<KernelHandle> load(IrModule module, std::span<const lanes::Program> programs);

  Memory allocate_scratch(int64_t bytes) override;
  void run(std::span<const Call> calls) override;

 private:
  struct Kernel {
    LinkedObject code;
    Entry* entry;
    std::string name;
    int threads;
    int64_t shared_bytes;
    std::vector<lanes::Array> buffers;
  };

  /// The memory that a kernel may touch.
  struct Region {
    const std::byte* start = nullptr;
    int64_t bytes = 0;
    bool is_constant = false;

    bool holds(const std::byte* address, uint32_t length) const {
      return address >= start && address + length <= start + bytes;
    }
  };

  Hooks hooks();
  void run(const Call& call);
  void check_shared(const std::byte* address, uint32_t bytes, uint32_t alignment);
  void check_buffer(const std::byte* address, uint32_t bytes, uint32_t alignment, bool writes);
  std::string describe_fault(const std::byte* address, uint32_t bytes, uint32_t alignment,
                             bool is_shared) const;

  bool reverse_;
  Scheduler scheduler_;
  std::shared_ptr<std::byte> shared_memory_;
  std::vector<Kernel> kernels_;

  /// Of the launch that is running.
  const Kernel* kernel_ = nullptr;
  std::vector<Region> buffers_;
  Region shared_;
  int64_t task_ = 0;
};

}  // namespace logos::simulate
