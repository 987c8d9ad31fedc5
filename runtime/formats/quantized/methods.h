// The quantization methods of config.json: what each calls its tensors, and how it packs them.
#pragma once

#include "runtime/formats/quantized/quantized_weights.h"
#include "runtime/system/json.h"

namespace logos {

/// Moves the tensors that encode weights from `stored` to `weights`, and drops the scales that only
/// quantized activations would use. `quantization` is the quantization_config of the file `config`.
/// A method or a variant that is not supported is an Error that names it.
void take_quantized_weights(const Json& quantization, const std::filesystem::path& config,
                            StoredTensors& stored, QuantizedWeights& weights);

}  // namespace logos
