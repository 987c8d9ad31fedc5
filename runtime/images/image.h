// Pictures from JPEG and PNG files, with the pixels that Pillow gives.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace logos {

/// A small file can claim a size that would fill the memory.
inline constexpr int64_t kMostPixels = int64_t{1} << 27;

struct ImageSize {
  int64_t width = 0;
  int64_t height = 0;
};

/// Row by row from the top, with a byte each for red, green and blue.
struct Image {
  static constexpr int64_t kChannels = 3;

  ImageSize size;
  std::vector<uint8_t> bytes;

  Image() = default;
  explicit Image(ImageSize size) : size(size), bytes(size.width * size.height * kChannels) {}

  uint8_t* pixel(int64_t x, int64_t y) { return &bytes[(y * size.width + x) * kChannels]; }
  const uint8_t* pixel(int64_t x, int64_t y) const {
    return &bytes[(y * size.width + x) * kChannels];
  }
};

/// Turned upright as its EXIF orientation says, and with any transparency ignored. A file that is
/// damaged, cut short or of another format is an Error that names it.
Image read_image(const std::filesystem::path& path);

}  // namespace logos
