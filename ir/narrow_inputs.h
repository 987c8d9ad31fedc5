// Lets kernels read a 16-bit input without a copy, although the program declares it as float32.
#pragma once

#include "ir/engine.h"

namespace logos {

inline bool is_16_bit(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// Whether kernels only read the Input, so that they could widen it from 16 bits as they load it.
bool is_only_read(const Graph& graph, NodeId id);

/// Gives each read-only Input the type of the tensor that is bound to it, if that is F16 or BF16.
Graph with_narrow_inputs(Graph graph, const Bindings& bindings);

}  // namespace logos
