// Runs a plan on any device: binds its buffers, and calls its kernels in order.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ir/engine.h"
#include "ir/tile.h"
#include "runtime/devices/device.h"
#include "runtime/system/progress.h"

namespace logos {

/// What stays on a device from one run to the next, shared by all the plans that run there.
class Residence {
 public:
  explicit Residence(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  /// For each of the plan's buffers, its memory if it is a constant or a state. A constant is
  /// computed and packed only the first time that any plan asks for it. A state lies in the
  /// host's memory if that plan has it among `in_host`.
  std::vector<Memory> load(const Plan& plan, const std::set<BufferId>& in_host = {});

  void reset_state();

  Progress on_loading;  ///< In bytes of a plan's constants.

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

/// How a module's launches reach the device.
struct Loaded {
  std::vector<KernelHandle> kernels;  ///< What the launcher calls each of the module's.
  Launcher launcher;
  std::set<BufferId> in_host{};
};

/// The residence and the observer must outlive the result.
std::unique_ptr<Executable> make_executable(Plan plan, tile::Module module, Loaded loaded,
                                            Residence& residence, const Observer& observer);

}  // namespace logos
