// Lets kernels read a 16-bit tensor where it lies, although the program declares it as float32.
#pragma once

#include "ir/engine.h"

namespace logos {

inline bool is_16_bit(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// Whether kernels only ever load the Input, and so could widen it from 16 bits as they do.
bool is_only_read(const Graph& graph, NodeId id);

/// The graph with each such Input in the type of its tensor, where that is F16 or BF16.
Graph with_narrow_inputs(Graph graph, const Bindings& bindings);

}  // namespace logos
