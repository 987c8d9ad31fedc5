// A GGUF file as it stands: its metadata and its tensors, under its own names. Whatever is broken
// in it is an Error that names the file, and the key or the tensor.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/checkpoint.h"
#include "runtime/formats/tensor_file.h"
#include "runtime/system/files.h"

namespace logos {

/// By its first bytes, or by its extension in any letter case, so that a broken one is called that.
bool names_gguf(const std::filesystem::path& path);

struct GgufTensor {
  Tensor items;
  std::shared_ptr<std::byte> start{};  ///< In the mapped file. Null once the items have changed.
};

using GgufTensors = std::map<std::string, GgufTensor>;

class GgufFile {
 public:
  /// Maps the file and finds its keys. No value is decoded until it is asked for.
  explicit GgufFile(const std::filesystem::path& path);

  std::optional<Setting> value(std::string_view key) const;

  std::vector<std::string_view> keys() const;

  /// As `value`, where any type but T is an Error. T is bool, int64_t or std::string.
  template <class T>
  std::optional<T> value_as(std::string_view key) const {
    const std::optional<Setting> found = value(key);
    if (found && !std::holds_alternative<T>(found->value)) throw wrong_type(key);
    return found ? std::optional(std::get<T>(found->value)) : std::nullopt;
  }

  /// Lists too long to be Settings; empty if the key is absent. The texts last as long as this.
  std::vector<std::string_view> texts(std::string_view key) const;
  std::vector<int64_t> integers(std::string_view key) const;

  /// Mapped, in their stored types. A type that is no DType is refused by name. The first part of a
  /// split model gives those of all its parts.
  GgufTensors tensors() const;

  Error error(std::string_view fault) const { return file_error(path_, fault); }

 private:
  Error wrong_type(std::string_view key) const;
  GgufTensors own_tensors() const;

  std::filesystem::path path_;
  MappedFile file_;

  /// Each of these views runs to the end of the file; a value's starts at its type.
  std::map<std::string_view, std::string_view> values_;
  std::string_view tensor_table_;
  uint64_t tensor_count_ = 0;
};

}  // namespace logos
