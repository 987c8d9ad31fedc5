// A checkpoint whose weights are all at hand by name. Each kind of file adds its own settings.
#pragma once

#include "ir/checkpoint.h"
#include "runtime/formats/tensor_file.h"

namespace logos {

class LoadedCheckpoint : public Checkpoint {
 public:
  std::optional<Tensor> weight(const std::string& name) const final {
    const auto found = weights_.find(name);
    return found == weights_.end() ? std::nullopt : std::optional(found->second);
  }

  std::vector<std::string> weight_names() const final {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : weights_) names.push_back(name);
    return names;
  }

 protected:
  TensorsByName weights_;
};

}  // namespace logos
