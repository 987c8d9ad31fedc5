// Tensors in .safetensors and .npy files. A broken file is an Error that names it and the tensor.
//
// A tensor of any rank is seen as rows by columns: its last dimension is the columns, and all the
// others are the rows. F32, F16, BF16, F64 and I64 keep their type; other integers become I64.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "ir/diagnostic.h"
#include "ir/tensor.h"

namespace logos {

using TensorsByName = std::map<std::string, Tensor>;

/// Maps the file, so a tensor costs no memory until it is read.
TensorsByName read_safetensors(const std::filesystem::path& path);

/// A tensor of a safetensors file, as the file has it. Its bytes are all within the file.
struct StoredTensor {
  std::filesystem::path file;
  std::string name;
  std::string type;  ///< As the header spells it, such as "I32" or "F8_E4M3".
  std::vector<int64_t> shape;
  std::shared_ptr<std::byte> data;
  int64_t count = 0;  ///< Of its elements.

  /// As `read_safetensors` gives it. An 8-bit float is an Error.
  Tensor read() const;

  /// An Error that reads `FILE: the tensor "NAME" FAULT`.
  Error error(std::string_view fault) const;

  /// As `Tensor::release_pages`.
  void release_pages() const;
};

using StoredTensors = std::map<std::string, StoredTensor>;

StoredTensors map_safetensors(const std::filesystem::path& path);

/// Each tensor keeps its shape and its stored type. The file is written whole or not at all.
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
