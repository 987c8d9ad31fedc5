// The weights of a quantized safetensors checkpoint, under the names that an unquantized one gives
// them. Each is decoded when it is loaded, into the smallest type that holds its values exactly.
#pragma once

#include <functional>
#include <initializer_list>
#include <mutex>
#include <optional>

#include "runtime/formats/tensor_file.h"

namespace logos {

struct EncodedWeight {
  std::vector<int64_t> shape;

  /// Reads all the scales, so it is called only for a weight that is used.
  std::function<DType()> exact_type;

  /// Writes the weight in that type, or in a wider one if another expert of its layer needs that.
  std::function<void(DType, std::byte*)> decode;
};

class QuantizedWeights {
 public:
  void add(const std::string& name, EncodedWeight weight);

  /// Adds a weight that a program may leave unread, because `names` does not list it.
  void add_optional(const std::string& name, Tensor weight) { made_[name] = std::move(weight); }

  std::optional<Tensor> weight(const std::string& name) const;
  std::vector<std::string> names() const;

 private:
  std::map<std::string, EncodedWeight> encoded_;

  /// A layer's experts are stacked, so they must have one type. These are the names of each stack.
  std::map<std::string, std::vector<std::string>> stacks_;

  mutable std::mutex mutex_;
  mutable TensorsByName made_;
};

// These throw an Error that names the tensor.
void require_type(const StoredTensor& tensor, std::initializer_list<std::string_view> types);
void require_shape(const StoredTensor& tensor, const std::vector<int64_t>& shape);

/// At least two axes, and at least one element.
void require_matrices(const StoredTensor& tensor);

}  // namespace logos
