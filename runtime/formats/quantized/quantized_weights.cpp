#include "runtime/formats/quantized/quantized_weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

namespace logos {
namespace {

/// The name without the numbers that follow its layer's: "layers.3.experts..up.weight".
std::string stack_of(const std::string& name) {
  constexpr const char* kDigits = "0123456789";
  const size_t end = name.find_first_not_of(kDigits, name.find_first_of(kDigits));
  std::string stack = name.substr(0, end);
  for (size_t at = stack.size(); at < name.size(); ++at) {
    const bool starts_part = stack.ends_with('.');
    if (!starts_part || std::isdigit(static_cast<unsigned char>(name[at])) == 0) stack += name[at];
  }
  return stack;
}

/// The smallest type that holds the values of both.
DType common_type(DType a, DType b) {
  if (a == b) return a;
  const auto are = [&](DType one, DType other) {
    return (a == one && b == other) || (a == other && b == one);
  };
  if (are(DType::Q4_0, DType::Q4_Z)) return DType::Q4_Z;
  return are(DType::MXFP4, DType::BF16) ? DType::BF16 : DType::F32;
}

}  // namespace

void QuantizedWeights::add(const std::string& name, EncodedWeight weight) {
  encoded_[name] = std::move(weight);
  stacks_[stack_of(name)].push_back(name);
}

std::optional<Tensor> QuantizedWeights::weight(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  if (const auto made = made_.find(name); made != made_.end()) return made->second;
  if (!encoded_.contains(name)) return std::nullopt;

  const std::vector<std::string>& stack = stacks_.at(stack_of(name));
  std::optional<DType> type;
  for (const std::string& member : stack) {
    const DType own = encoded_.at(member).exact_type();
    type = common_type(type.value_or(own), own);
  }
  for (const std::string& member : stack) {
    const EncodedWeight& encoded = encoded_.at(member);
    int64_t rows = 1;
    for (size_t axis = 0; axis + 1 < encoded.shape.size(); ++axis) rows *= encoded.shape[axis];
    made_[member] =
        Tensor::deferred(*type, rows, encoded.shape.back(), std::bind_front(encoded.decode, *type))
            .shaped(encoded.shape);
  }
  return made_.at(name);
}

std::vector<std::string> QuantizedWeights::names() const {
  std::vector<std::string> names;
  for (const auto& [name, weight] : encoded_) names.push_back(name);
  return names;
}

void require_type(const StoredTensor& tensor, std::initializer_list<std::string_view> types) {
  if (std::ranges::count(types, tensor.type) != 0) return;
  throw tensor.error(fmt::format("has the type {}, where its quantization method stores {}",
                                 tensor.type, fmt::join(types.begin(), types.end(), " or ")));
}

void require_shape(const StoredTensor& tensor, const std::vector<int64_t>& shape) {
  if (tensor.shape == shape) return;
  throw tensor.error(
      fmt::format("has the shape {}, but the weight's other tensors and "
                  "quantization_config call for {}",
                  tensor.shape, shape));
}

void require_matrices(const StoredTensor& tensor) {
  if (tensor.shape.size() >= 2 && tensor.count > 0) return;
  throw tensor.error(fmt::format("has the shape {}, which is no matrix", tensor.shape));
}

}  // namespace logos
