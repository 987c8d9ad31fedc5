// Tensors in .safetensors and .npy files. A broken file is an Error that names it and the tensor.
//
// A tensor of any rank is seen as rows by columns: its last dimension is the columns, and all the
// others are the rows. F32, F16, BF16, F64 and I64 keep their type; other integers become I64.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "ir/tensor.h"

namespace logos {

using TensorsByName = std::map<std::string, Tensor>;

/// Maps the file, so a tensor costs no memory until it is read.
TensorsByName read_safetensors(const std::filesystem::path& path);

/// Each tensor has rank 2 and its stored type. The file is written whole or not at all.
void write_safetensors(const std::filesystem::path& path, const TensorsByName& tensors);

/// Versions 1 to 3, in C or Fortran order, and either byte order.
Tensor read_npy(const std::filesystem::path& path);

/// The bytes of a file that hold one tensor.
struct TensorPlace {
  int64_t offset;
  int64_t size;
  std::string name;
};

/// A header that puts two tensors in the same bytes is damaged, and would give wrong values.
void refuse_overlaps(const std::filesystem::path& path, std::vector<TensorPlace> places);

}  // namespace logos
