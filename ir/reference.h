// What a graph means, in plain binary64 loops that share no code with the kernels.
#pragma once

#include <memory>

#include "ir/engine.h"

namespace logos {

std::unique_ptr<Engine> make_reference_engine();

/// The value of a node that depends on Constant and Number nodes alone, as F64 or I64.
Tensor evaluate_constant(const Graph& graph, NodeId id);

}  // namespace logos
