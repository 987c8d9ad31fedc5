// What a classifier's config.json says of its outputs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace logos {

struct Labels {
  std::vector<std::string> names;  ///< By id. One that has no name is LABEL_N, as in transformers.
  bool are_independent = false;    ///< Each has its own sigmoid, and there is no softmax.
};

Labels read_labels(const std::filesystem::path& folder, int64_t count);

}  // namespace logos
