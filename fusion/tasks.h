// Makes one task of a stage: chooses its skeleton, and checks that its ops can share its tiles.
#pragma once

#include <set>
#include <vector>

#include "fusion/reach.h"
#include "ir/plan.h"

namespace logos {

/// Some stores that are to share a task, and all the nodes that compute them.
struct Draft {
  std::vector<Store> stores;
  std::set<NodeId> nodes;
  Reach reach;
  TensorType domain;
};

/// Whether the shapes are equal, ignoring leading axes of length 1.
inline bool same_shape(const TensorType& a, const TensorType& b) {
  return a.has_rows_of(b) && a.from_end(1) == b.from_end(1);
}

/// Returns the unscheduled task, or throws a Refusal. `stored` is all that the stage stores.
Task make_task(const Graph& graph, const Draft& draft, Addressing addressing,
               const std::set<NodeId>& stored, const Limits& limits);

}  // namespace logos
