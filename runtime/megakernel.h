// Runs a step as one launch, whose blocks take task after task from a table in device memory.
#pragma once

#include <cstdint>

#include "runtime/devices/device.h"

namespace logos::megakernel {

/// Indices of the table's 64-bit words. The tasks of all the calls are numbered in order. A block
/// claims the next number, and waits until every task of the earlier calls has finished. Those
/// tasks have all been claimed by running blocks, so no number of blocks can deadlock.
inline constexpr int64_t kClaimed = 0;
inline constexpr int64_t kFinished = 16;  ///< In a cache line of its own.
inline constexpr int64_t kEntries = 32;

/// The words of a call's entry. The last entry never ends, and names no kernel.
inline constexpr int64_t kEnd = 0;  ///< One past its last task.
inline constexpr int64_t kKernel = 1;
inline constexpr int64_t kParameters = 2;  ///< Its buffers' addresses, and then its arguments.

/// `handle` is the megakernel, which takes the table, and each call's `kernel` is an index within
/// it. A kernel cannot communicate with other ranks, so each exchange starts a new launch.
Launcher launcher(Device& device, KernelHandle handle, int64_t entry_words, int64_t blocks);

}  // namespace logos::megakernel
