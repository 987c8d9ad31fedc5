// What a vision model takes an image to show.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "driver/models/pass.h"
#include "runtime/images/image.h"

namespace logos {

struct LabelScore {
  int64_t id;
  std::string label;
  double probability;
};

class Classifier {
 public:
  /// The model is compiled for the size that its preprocessing gives this image.
  Classifier(const std::filesystem::path& folder, const ModelOptions& options, const Image& image);

  PassModel& model() { return model_; }

  /// Every label, the likeliest first.
  std::vector<LabelScore> classify(Engine& engine);

 private:
  std::filesystem::path folder_;
  PassModel model_;
};

/// docs/commands.md gives the keys.
std::string to_json(const std::vector<LabelScore>& scores);

}  // namespace logos
