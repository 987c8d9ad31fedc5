// The reference a value at a time, for a caller that keeps pace with a target's launches.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/engine.h"

namespace logos {

/// It holds only the values that are still to be read.
class ReferenceRun {
 public:
  using States = std::map<std::string, Tensor>;

  /// Sees each node before it is evaluated, and may give its value instead.
  using Intercept = std::function<std::optional<Tensor>(NodeId, std::span<const Tensor> operands)>;

  virtual ~ReferenceRun() = default;

  /// As F64 or I64. A node may be taken as often as it is among those wanted.
  virtual Tensor take(NodeId id) = 0;
};

/// Adds zeros for each of the graph's states that is new.
void declare_states(const Graph& graph, ReferenceRun::States& states);

/// The graph, the bindings and the states must outlive the run, which changes none of them.
std::unique_ptr<ReferenceRun> start_reference_run(const Graph& graph, const Bindings& bindings,
                                                  const ReferenceRun::States& states,
                                                  const std::vector<NodeId>& wanted,
                                                  ReferenceRun::Intercept intercept);

}  // namespace logos
