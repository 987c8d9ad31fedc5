// Pillow's antialiased resizing, bit for bit, because models are trained and evaluated with it.
#pragma once

#include "runtime/images/image.h"

namespace logos {

enum class Resampling : uint8_t { Bilinear, Bicubic };

/// Resizes the image to `size`, and returns a central crop of size `middle`. Only the crop is
/// computed, because the resized whole of a long, thin image could be enormous.
Image resized_and_cropped(const Image& image, ImageSize size, ImageSize middle,
                          Resampling resampling);

}  // namespace logos
