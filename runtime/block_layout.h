// Block formats, from GGUF's bytes to the Planes and PanelBlocks that kernels read.
#pragma once

#include "ir/plan.h"

namespace logos {

/// Replaces whatever the tensor's rows held, as it must for an input that is given on every run.
void write_planes(const Tensor& tensor, std::byte* bytes);

/// Gives F32. Kernels write only Q8_0, but a result may be a constant in any format.
Tensor read_planes(const std::byte* bytes, const Layout& layout, int64_t rows);

/// The panel whose columns are the tensor's rows from `first_col`.
void pack_block_panel(const Tensor& tensor, const Buffer& buffer, int64_t first_col,
                      std::byte* panel);

}  // namespace logos
