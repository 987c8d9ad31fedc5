// Runs a step as one launch, whose blocks take task after task from a table in device memory.
#pragma once

#include <cstdint>

#include "runtime/devices/device.h"

namespace logos::megakernel {

/// The table's 64-bit words. Tasks are numbered through the calls in order. A block claims the next
/// number, and waits until all those of earlier calls are finished. Whatever it waits for has been
/// claimed by a block that runs, so any number of blocks will do.
inline constexpr int64_t kClaimed = 0;
inline constexpr int64_t kFinished = 16;  ///< In a cache line of its own.
inline constexpr int64_t kEntries = 32;

/// The words of a call's entry. The last entry never ends, and names no kernel.
inline constexpr int64_t kEnd = 0;  ///< One past its last task.
inline constexpr int64_t kKernel = 1;
inline constexpr int64_t kParameters = 2;  ///< Its buffers' addresses, and then its arguments.

/// `handle` is the megakernel, which takes the table. Each call's `kernel` is a place in it.
/// Other ranks cannot be reached from within a launch, so each exchange starts a new one.
Launcher launcher(Device& device, KernelHandle handle, int64_t entry_words, int64_t blocks);

}  // namespace logos::megakernel
