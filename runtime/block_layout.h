// Repacks quantized tensors from GGUF's layout into the Planes and PanelBlocks that kernels read.
#pragma once

#include "ir/plan.h"

namespace logos {

/// Overwrites the tensor's rows completely, so an input's buffer can be reused from run to run.
void write_planes(const Tensor& tensor, std::byte* bytes);

/// Decodes to float32. Kernels write only Q8_0, but a result may be a constant in any format.
Tensor read_planes(const std::byte* bytes, const Layout& layout, int64_t rows);

/// Packs the panel whose columns are the tensor's rows from `first_col` on.
void pack_block_panel(const Tensor& tensor, const Buffer& buffer, int64_t first_col,
                      std::byte* panel);

}  // namespace logos
