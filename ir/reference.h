// The reference evaluator. It runs a graph in plain float64 loops that share no code with kernels.
#pragma once

#include <memory>

#include "ir/engine.h"

namespace logos {

std::unique_ptr<Engine> make_reference_engine();

/// Evaluates a node that depends only on Constant and Number nodes. The result is F64 or I64.
Tensor evaluate_constant(const Graph& graph, NodeId id);

}  // namespace logos
