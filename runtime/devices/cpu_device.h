// The host's cores as a device, for kernels that are native functions.
#pragma once

#include <array>

#include "runtime/devices/device.h"
#include "runtime/devices/thread_pool.h"

namespace logos {

struct NativeKernel {
  /// Runs one task. `scratch` is the thread's own, aligned to 64 bytes.
  using Function = void(std::byte* const* buffers, const int64_t* arguments, int64_t task,
                        std::byte* scratch);

  Function* function;
  int64_t scratch_bytes;
};

class CpuDevice : public HostDevice {
 public:
  /// Kernels run on `threads` threads, unless the caller has `LentThreads`.
  explicit CpuDevice(int threads) : threads_(threads) {}

  KernelHandle add(NativeKernel kernel);

  /// Weights and state are read on every step, so they share huge pages.
  Memory allocate(int64_t bytes) override;
  Memory allocate_scratch(int64_t bytes) override;

  bool shares_host_memory() const override { return true; }
  void run(std::span<const Call> calls) override;

 private:
  void make_scratch(int threads);

  int threads_;
  std::vector<NativeKernel> kernels_;
  Memory unused_;                ///< What is left of the last region of huge pages.
  std::vector<Memory> scratch_;  ///< By thread.
  int64_t scratch_bytes_ = 0;    ///< The most that any kernel needs.

  /// Hashes of the runs that were too short, last time, to be worth a second thread.
  std::array<uint64_t, 64> brief_{};

  // Kept from one run to the next, so that a run allocates nothing.
  std::vector<std::vector<std::byte*>> addresses_;
  std::vector<int64_t> tasks_;
};

}  // namespace logos
