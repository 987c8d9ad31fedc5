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
Tensor sum_across_ranks(const Tensor& part);  ///< In binary64.

/// Gives `launcher` the calls in stretches, in each of which only the first may have exchanges.
Launcher split_at_exchanges(Launcher launcher);

/// `launcher`, stopped before each call's exchanges so that MPI can make them.
Launcher exchanging_on_host(Device& device, Launcher launcher);

/// For a process that ends well. If one ends without this, `mpirun` stops the others and says so.
void leave_ranks();

}  // namespace logos
