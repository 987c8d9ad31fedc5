// A tensor whose bytes are computed when they are needed, as a weight that its file holds in
// another encoding.
#pragma once

#include <functional>

#include "ir/tensor.h"

namespace logos {

/// `fill` writes all of the tensor's bytes, and may be called many times. As for a reordered
/// tensor, `settled` gives a copy that is not kept, and `bytes` one that is.
Tensor deferred_tensor(DType dtype, int64_t rows, int64_t cols,
                       std::function<void(std::byte*)> fill);

}  // namespace logos
