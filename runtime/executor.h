// Runs a plan on any device: binds its buffers, and calls its kernels in order.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/engine.h"
#include "ir/tile.h"
#include "runtime/device.h"

namespace logos {

/// What stays on a device from one run to the next, shared by all the plans that run there.
class Residence {
 public:
  explicit Residence(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  /// For each of the plan's buffers, its memory if it is a constant or a state. A constant is
  /// computed and packed only the first time that any plan asks for it.
  std::vector<Memory> load(const Plan& plan);

  void reset_state();

 private:
  Device& device_;
  std::map<std::string, int> expressions_;  ///< Numbers each distinct constant expression.
  std::map<std::string, Memory> constants_;
  std::map<std::string, Memory> states_;
};

struct FinishedStage {
  const Plan& plan;
  const tile::Module& module;
  int stage;
  double seconds;

  /// The value of a node that this stage stored.
  std::function<Tensor(NodeId)> read;
};

/// While it holds a function, stages run one at a time and it is called after each.
using Observer = std::function<void(const FinishedStage&)>;

/// `kernels` has the device's handle for each of the module's. The residence and the observer
/// must outlive the result.
std::unique_ptr<Executable> make_executable(Plan plan, tile::Module module,
                                            const std::vector<KernelHandle>& kernels,
                                            Residence& residence, const Observer& observer);

}  // namespace logos
