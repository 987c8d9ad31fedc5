// MXFP4: runs of 32 floats of 4 bits, each with a power of two as its scale. The kernels' scales
// are float16, so a tensor stays in blocks only if every power that matters is from 2^-23 to 2^16.
// Any other tensor becomes bfloat16, which holds its values exactly too.
#pragma once

#include "runtime/formats/quantized/quantized_weights.h"

namespace logos {

/// A GGUF file's tensor in bfloat16, if it is MXFP4 with scales that the kernels cannot hold.
std::optional<Tensor> widened_if_inexact(const Tensor& tensor, const std::filesystem::path& file,
                                         const std::string& name);

/// `count` rows of a safetensors file's tensor, which are `step` apart from the row `first` on. The
/// caller has checked that `scales` is rows by runs, and that `blocks` has 16 bytes for each run.
EncodedWeight mxfp4_weight(const StoredTensor& blocks, const StoredTensor& scales, int64_t first,
                           int64_t count, int64_t step);

}  // namespace logos
