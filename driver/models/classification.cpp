#include "driver/models/classification.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/formats/labels.h"
#include "runtime/images/image_processor.h"
#include "runtime/system/files.h"

namespace logos {
namespace {

constexpr const char* kPixels = "pixel_values";

ImageProcessor processor_of(const std::filesystem::path& folder) {
  if (std::filesystem::exists(folder / kPreprocessorFile)) return read_image_processor(folder);
  throw file_error(folder, fmt::format("has no {}; classify needs a vision model, such as ViT or "
                                       "ResNet, that says how to prepare an image",
                                       kPreprocessorFile));
}

ModelOptions with_pixels(ModelOptions options, Tensor pixels) {
  options.environment.inputs[kPixels] = std::move(pixels);
  return options;
}

std::vector<double> probabilities_of(std::vector<double> logits, bool are_independent) {
  if (!std::ranges::all_of(logits, [](double logit) { return std::isfinite(logit); })) {
    throw Error("the model gave a logit that is NaN or infinite");
  }
  if (are_independent) {
    for (double& value : logits) value = 1 / (1 + std::exp(-value));
    return logits;
  }
  const double greatest = std::ranges::max(logits);
  double sum = 0;
  for (double& value : logits) {
    value = std::exp(value - greatest);
    sum += value;
  }
  for (double& value : logits) value /= sum;
  return logits;
}

}  // namespace

Classifier::Classifier(const std::filesystem::path& folder, const ModelOptions& options,
                       const Image& image)
    : folder_(folder),
      model_(folder, with_pixels(options, processor_of(folder).pixel_values(image)), 1) {}

std::vector<LabelScore> Classifier::classify(Engine& engine) {
  const TensorsByName results =
      model_.run(engine, {{kPixels, model_.environment().inputs.at(kPixels)}});
  const auto found = results.find("logits");
  if (found == results.end()) throw file_error(folder_, "has no classifier, so it gives no logits");
  std::vector<double> logits(found->second.size());
  found->second.read_reals(0, logits);

  const Labels labels = read_labels(folder_, std::ssize(logits));
  std::vector<LabelScore> scores;
  for (const double probability : probabilities_of(logits, labels.are_independent)) {
    scores.push_back({std::ssize(scores), labels.names[scores.size()], probability});
  }
  std::ranges::stable_sort(scores, std::greater(), &LabelScore::probability);
  return scores;
}

}  // namespace logos
