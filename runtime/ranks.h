// The processes that `mpirun` or `srun` has started together. MPICH is loaded only for several.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "ir/tensor.h"
#include "runtime/devices/device.h"

namespace logos {

struct Ranks {
  int index = 0;  ///< Of this process, from 0.
  int count = 1;
  int index_here = 0;  ///< The same, among those on this machine.
  int count_here = 1;
  int count_on_cores = 1;  ///< Those that may run on this process's cores.
};

/// Finds the others, if there are any. Throws an Error if that fails.
void join_ranks();

/// A process that has not joined is alone, even under `mpirun`.
const Ranks& ranks();

/// Every rank makes these calls in the same order. One that cannot be completed, as when another
/// rank has died, is an Error.
std::string from_first_rank(const std::string& text);
bool on_any_rank(bool holds);
Tensor sum_across_ranks(const Tensor& part);  ///< In float64.

/// Splits the calls before each one that has exchanges, and passes each group to `launcher`.
Launcher split_at_exchanges(Launcher launcher);

/// Wraps `launcher` so that MPI performs each call's exchanges, on the host, before the call.
Launcher exchanging_on_host(Device& device, Launcher launcher);

/// Call this on success. If a process exits without it, `mpirun` stops the others and reports a
/// failure.
void leave_ranks();

}  // namespace logos
