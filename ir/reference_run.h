// Runs the reference evaluator one value at a time, so that `verify` can compare each launch with
// it.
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

/// A run in progress. It keeps only the values that will be read again.
class ReferenceRun {
 public:
  using States = std::map<std::string, Tensor>;

  /// Sees each node before it is evaluated, and may give its value instead.
  using Intercept = std::function<std::optional<Tensor>(NodeId, std::span<const Tensor> operands)>;

  virtual ~ReferenceRun() = default;

  /// Returns the value as F64 or I64. A node may be taken as many times as it appears in `wanted`.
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
