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

/// The constants and states that stay on a device between runs. All the plans that run there share
/// them.
class Residence {
 public:
  explicit Residence(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  /// Returns the memory of each of the plan's constants and states, by buffer. A constant is
  /// computed and packed only the first time that any plan needs it. A new state that is among
  /// `in_host` is placed in pinned host memory.
  std::vector<Memory> load(const Plan& plan, const std::set<BufferId>& in_host = {});

  void reset_state();

  Progress on_loading;  ///< In bytes of a plan's constants.

 private:
  Device& device_;
  std::map<std::string, int> expressions_;  ///< Numbers each distinct constant expression.
  std::map<std::string, Memory> constants_;

  struct State {
    Memory memory;
    Buffer buffer;
    Tensor start;
  };
  std::map<std::string, State> states_;
};

struct FinishedStage {
  const Plan& plan;
  const tile::Module& module;
  int stage;
  double seconds;

  /// The value of a node that this stage stored.
  std::function<Tensor(NodeId)> read;
};

/// If an observer is set, stages run one at a time, and it is called after each.
using Observer = std::function<void(const FinishedStage&)>;

/// A module's kernels once they are on a device, and the function that launches them.
struct Loaded {
  std::vector<KernelHandle> kernels;  ///< What the launcher calls each of the module's.
  Launcher launcher;
  std::set<BufferId> in_host{};
};

/// Gives the address of dense memory on the device, for the result of this index.
using ResultMaker =
    std::function<std::byte*(size_t index, DType dtype, const std::vector<int64_t>& shape)>;

/// Adds asynchronous runs, which only a device with a WorkQueue supports.
class DeviceExecutable : public Executable {
 public:
  /// Queues a run, and returns at once. If `is_fed`, each input that has the name of a result takes
  /// that result of the previous run, without leaving the device, as a sampled token does. The
  /// value in `bindings` for such an input is used only for bounds checks, so it must be the
  /// greatest possible. If not `is_fed`, the run starts a new chain, and results that were not
  /// collected are dropped.
  virtual void start(Bindings bindings, bool is_fed) = 0;

  /// Waits for the chain's oldest run that is not yet collected, and gives its first result.
  virtual Tensor collect() = 0;

  /// Queues a run whose results stay on the device. The inputs whose slots are in `on_device` point
  /// to device memory. Ints in both count from 0 or 1, as the graph declares. It blocks only for
  /// values that the host must check or convert.
  virtual void run_in_place(Bindings bindings, const std::set<int>& on_device,
                            const ResultMaker& make_result) = 0;
};

class DeviceEngine : public Engine {
 public:
  virtual Device& device() const = 0;
  virtual std::unique_ptr<DeviceExecutable> prepare_on_device(const Graph& graph) = 0;

  std::unique_ptr<Executable> prepare(const Graph& graph) final { return prepare_on_device(graph); }
};

/// The same engine if its device has a queue, and otherwise null.
DeviceEngine* with_queue(Engine& engine);

/// The residence and the observer must outlive the result.
std::unique_ptr<DeviceExecutable> make_executable(Plan plan, tile::Module module, Loaded loaded,
                                                  Residence& residence, const Observer& observer);

}  // namespace logos
