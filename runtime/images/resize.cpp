#include "runtime/images/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace logos {
namespace {

/// Pillow's weights are in fixed point, and it rounds to bytes after each axis.
constexpr int kFractionBits = 22;

double weight_at(double distance, Resampling resampling) {
  const double x = std::abs(distance);
  if (resampling == Resampling::Bilinear) return std::max(1 - x, 0.0);
  constexpr double kA = -0.5;
  if (x < 1) return ((kA + 2) * x - (kA + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * kA : 0;
}

/// The neighbours along an axis that make up one new pixel.
struct Taps {
  int64_t first;
  std::vector<int32_t> weights;
};

/// For each of the `kept` pixels in the middle, when `from` pixels become `to`.
std::vector<Taps> taps_of(int64_t from, int64_t to, int64_t kept, Resampling resampling) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  // In shrinking, the filter widens to cover every pixel: that is the antialiasing.
  const double widening = std::max(scale, 1.0);
  const double radius = (resampling == Resampling::Bilinear ? 1 : 2) * widening;
  const int64_t margin = (to - kept) / 2;
  std::vector<Taps> all;
  for (int64_t index = margin; index < margin + kept; ++index) {
    const double centre = (static_cast<double>(index) + 0.5) * scale;
    const int64_t first = std::max<int64_t>(std::llround(centre - radius), 0);
    const int64_t end = std::min<int64_t>(std::llround(centre + radius), from);
    std::vector<double> weights;
    for (int64_t at = first; at < end; ++at) {
      const double distance = static_cast<double>(at) - centre + 0.5;
      weights.push_back(weight_at(distance * (1 / widening), resampling));
    }
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    Taps& taps = all.emplace_back(Taps{first, {}});
    for (const double weight : weights) {
      taps.weights.push_back(
          static_cast<int32_t>(std::lround(weight / sum * (1 << kFractionBits))));
    }
  }
  return all;
}

void blend(const Taps& taps, const uint8_t* first, int64_t stride, uint8_t* result) {
  for (int64_t channel = 0; channel < Image::kChannels; ++channel) {
    int64_t sum = 1 << (kFractionBits - 1);
    for (int64_t tap = 0; tap < std::ssize(taps.weights); ++tap) {
      sum += int64_t{taps.weights[tap]} * first[tap * stride + channel];
    }
    result[channel] = std::clamp<int64_t>(sum >> kFractionBits, 0, 255);
  }
}

/// Of the rows from `top` to before `bottom`.
Image with_columns(const Image& image, const std::vector<Taps>& columns, int64_t top,
                   int64_t bottom) {
  Image result({std::ssize(columns), bottom - top});
  for (int64_t y = top; y < bottom; ++y) {
    for (int64_t x = 0; x < result.size.width; ++x) {
      blend(columns[x], image.pixel(columns[x].first, y), Image::kChannels,
            result.pixel(x, y - top));
    }
  }
  return result;
}

/// `image` starts at the row `top` of those that the taps count.
Image with_rows(const Image& image, const std::vector<Taps>& rows, int64_t top) {
  Image result({image.size.width, std::ssize(rows)});
  for (int64_t y = 0; y < result.size.height; ++y) {
    for (int64_t x = 0; x < result.size.width; ++x) {
      blend(rows[y], image.pixel(x, rows[y].first - top), image.size.width * Image::kChannels,
            result.pixel(x, y));
    }
  }
  return result;
}

}  // namespace

Image resized_and_cropped(const Image& image, ImageSize size, ImageSize middle,
                          Resampling resampling) {
  const auto [width, height] = image.size;
  const std::vector<Taps> columns = taps_of(width, size.width, middle.width, resampling);
  const std::vector<Taps> rows = taps_of(height, size.height, middle.height, resampling);
  // The order of the axes shows in the rounding, and Pillow changes it for a very tall image.
  if (height > 100 * width && size.height < height) {
    return with_columns(with_rows(image, rows, 0), columns, 0, middle.height);
  }
  const int64_t top = rows.front().first;
  const int64_t bottom = rows.back().first + std::ssize(rows.back().weights);
  return with_rows(with_columns(image, columns, top, bottom), rows, top);
}

}  // namespace logos
