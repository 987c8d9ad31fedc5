#include "runtime/images/image_processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "runtime/formats/folder_checkpoint.h"
#include "runtime/system/files.h"
#include "runtime/system/json.h"

namespace logos {
namespace {

constexpr int64_t kLongestSide = 8192;

/// From this size on, ConvNeXt's processor squeezes the whole image into the square.
constexpr int64_t kConvNextUncropped = 384;

Error unsupported(std::string_view key, const Json& value) {
  return Error(fmt::format("{} = {} is not supported", key, value.dump()));
}

/// The file names its class, or else the model's type implies one.
bool is_for_convnext(const Json& config, const std::filesystem::path& folder) {
  for (const char* key : {"image_processor_type", "feature_extractor_type"}) {
    if (member(config, key).is_null()) continue;
    const auto name = config.at(key).get<std::string>();
    const auto is_of = [&](const std::string& family) {
      return name.starts_with(family + "ImageProcessor") || name == family + "FeatureExtractor";
    };
    if (is_of("ViT") || is_of("ConvNext")) return is_of("ConvNext");
    throw Error(fmt::format("{} is not supported; logosc has ViT's and ConvNext's", name));
  }
  const Json type = member(read_settings(folder / kConfigFile), "model_type");
  if (type == "vit" || type == "resnet" || type == "convnext") return type != "vit";
  throw Error("names no image_processor_type");
}

/// The file's settings over its class's defaults.
Json with_defaults(const Json& config, bool is_convnext) {
  Json settings{{"do_resize", true},
                {"size", is_convnext ? 384 : 224},
                {"resample", is_convnext ? 3 : 2},
                {"do_center_crop", false},
                {"crop_size", nullptr},
                {"crop_pct", 0.875},
                {"do_rescale", true},
                {"rescale_factor", 1.0 / 255},
                {"do_normalize", true},
                {"image_mean", 0.5},
                {"image_std", 0.5}};
  const std::set<std::string> harmless{
      "image_processor_type", "feature_extractor_type", "processor_class",
      "_processor_class",     "_valid_processor_keys",  "do_convert_rgb",
      "data_format",          "input_data_format",      "device",
      "return_tensors",       "disable_grouping"};
  for (const auto& [key, value] : config.items()) {
    if (value.is_null() || harmless.contains(key)) continue;
    const bool is_default = key == "default_to_square" ? value == !is_convnext : value == false;
    if (!settings.contains(key) && !is_default) throw unsupported(key, value);
    settings[key] = value;
  }
  return settings;
}

int64_t side_of(const Json& side) {
  if (side.is_number_integer() && side >= 1 && side <= kLongestSide) return side.get<int64_t>();
  throw Error(fmt::format("a side must be from 1 to {} pixels, not {}", kLongestSide, side.dump()));
}

/// Newer files list every kind of size, with null for those that do not apply.
Json stated_parts(Json size) {
  if (size.is_object()) {
    std::erase_if(size.get_ref<Json::object_t&>(),
                  [](const auto& part) { return part.second.is_null(); });
  }
  return size;
}

ImageSize size_at(const Json& settings, const char* key) {
  const Json size = stated_parts(settings.at(key));
  if (size.is_number()) return {side_of(size), side_of(size)};
  if (size.size() != 2) throw unsupported(key, size);
  if (size.is_array()) return {side_of(size.at(1)), side_of(size.at(0))};
  if (!size.contains("width") || !size.contains("height")) throw unsupported(key, size);
  return {side_of(size.at("width")), side_of(size.at("height"))};
}

void read_resizing(const Json& settings, bool is_convnext, ImageProcessor& processor) {
  const Json& resample = settings.at("resample");
  if (resample != 2 && resample != 3) {
    throw Error(fmt::format("resample = {} is not supported; 2 is bilinear and 3 is bicubic",
                            resample.dump()));
  }
  processor.resampling = resample == 2 ? Resampling::Bilinear : Resampling::Bicubic;

  const Json size = stated_parts(settings.at("size"));
  const bool gives_edge = size.size() == 1 && size.contains("shortest_edge");
  if (!is_convnext) {
    if (gives_edge) processor.shortest_edge = side_of(size.at("shortest_edge"));
    if (!gives_edge) processor.size = size_at(settings, "size");
    return;
  }
  if (!gives_edge && !size.is_number()) throw unsupported("size", size);
  const int64_t side = side_of(gives_edge ? size.at("shortest_edge") : size);
  if (side >= kConvNextUncropped) {
    processor.size = {side, side};
    return;
  }
  const auto kept = settings.at("crop_pct").get<double>();
  if (kept < 0.01 || kept > 1) throw unsupported("crop_pct", kept);
  processor.shortest_edge = static_cast<int64_t>(static_cast<double>(side) / kept);
  processor.crop = {side, side};
}

ImageProcessor::ByChannel by_channel(const Json& settings, const char* key) {
  const Json& value = settings.at(key);
  if (value.is_number()) return {value.get<float>(), value.get<float>(), value.get<float>()};
  if (value.size() != Image::kChannels) throw unsupported(key, value);
  return value.get<ImageProcessor::ByChannel>();
}

ImageProcessor processor_of(const Json& settings, bool is_convnext) {
  const auto is_on = [&](const char* key) { return settings.at(key).get<bool>(); };
  ImageProcessor processor;
  if (is_on("do_resize")) read_resizing(settings, is_convnext, processor);
  if (is_on("do_center_crop")) {
    if (processor.crop) throw Error("do_center_crop after the crop of crop_pct is not supported");
    processor.crop = size_at(settings, "crop_size");
  }
  if (is_on("do_rescale")) processor.factor = settings.at("rescale_factor").get<double>();
  if (is_on("do_normalize")) {
    processor.mean = by_channel(settings, "image_mean");
    processor.deviation = by_channel(settings, "image_std");
    if (std::ranges::count(processor.deviation, 0) != 0) throw Error("image_std holds a 0");
  }
  return processor;
}

ImageSize with_shortest_edge(ImageSize size, int64_t edge) {
  const int64_t shortest = std::min(size.width, size.height);
  return {size.width * edge / shortest, size.height * edge / shortest};
}

}  // namespace

Tensor ImageProcessor::pixel_values(const Image& image) const {
  const ImageSize resized =
      shortest_edge ? with_shortest_edge(image.size, *shortest_edge) : size.value_or(image.size);
  const auto [width, height] = crop.value_or(resized);
  if (width > resized.width || height > resized.height) {
    throw Error(fmt::format("{} crops {} by {} pixels from {} by {}, and padding is not supported",
                            kPreprocessorFile, width, height, resized.width, resized.height));
  }
  if (std::max(width, height) > kLongestSide) {
    throw Error(fmt::format("{} leaves this image {} by {} pixels, and a side's limit is {}",
                            kPreprocessorFile, width, height, kLongestSide));
  }
  const Image seen = resized_and_cropped(image, resized, {width, height}, resampling);
  Tensor values(DType::F32, Image::kChannels * height, width);
  auto* next = reinterpret_cast<float*>(values.mutable_bytes());
  for (int64_t channel = 0; channel < Image::kChannels; ++channel) {
    for (int64_t pixel = 0; pixel < width * height; ++pixel) {
      const auto level =
          static_cast<float>(seen.bytes[pixel * Image::kChannels + channel] * factor);
      *next++ = (level - mean[channel]) / deviation[channel];
    }
  }
  return values.shaped({1, Image::kChannels, height, width});
}

ImageProcessor read_image_processor(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kPreprocessorFile;
  const Json config = read_settings(path);
  try {
    const bool is_convnext = is_for_convnext(config, folder);
    return processor_of(with_defaults(config, is_convnext), is_convnext);
  } catch (const Error& fault) {
    throw file_error(path, fault.message());
  } catch (const Json::exception& fault) {
    throw file_error(path,
                     fmt::format("is not laid out as an image processor: {}", reason_of(fault)));
  }
}

}  // namespace logos
