// A .safetensors file of one float32 matrix, written a few rows at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "ir/tensor.h"

namespace logos {

/// Calls `next_rows` until it has given `rows` rows, of which there is at least one. The file is
/// opened first, and is written whole or not at all.
void stream_safetensors(const std::filesystem::path& path, const std::string& name, int64_t rows,
                        const std::function<Tensor()>& next_rows);

}  // namespace logos
