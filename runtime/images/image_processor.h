// What a vision model's preprocessor_config.json does to an image, as in transformers with Pillow.
#pragma once

#include <array>
#include <filesystem>
#include <optional>

#include "ir/tensor.h"
#include "runtime/images/resize.h"

namespace logos {

inline constexpr const char* kPreprocessorFile = "preprocessor_config.json";

/// ViT's processor, or ConvNeXt's, which ResNet uses too.
struct ImageProcessor {
  using ByChannel = std::array<float, Image::kChannels>;

  std::optional<ImageSize> size;
  std::optional<int64_t> shortest_edge;  ///< In place of a size: the image keeps its proportions.
  Resampling resampling = Resampling::Bilinear;
  std::optional<ImageSize> crop;
  double factor = 1;
  ByChannel mean{0, 0, 0};
  ByChannel deviation{1, 1, 1};

  /// 1 by channels by height by width.
  Tensor pixel_values(const Image& image) const;
};

/// Another processor, or a key that is not known, is an Error that names it.
ImageProcessor read_image_processor(const std::filesystem::path& folder);

}  // namespace logos
