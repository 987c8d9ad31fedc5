// Pillow's antialiased resizing, to the last bit, since models were trained and are judged with it.
#pragma once

#include "runtime/images/image.h"

namespace logos {

enum class Resampling : uint8_t { Bilinear, Bicubic };

/// The `middle` of the image when it is resized to `size`, which is no smaller. The rest is never
/// made: for a long thin image it would be vast.
Image resized_and_cropped(const Image& image, ImageSize size, ImageSize middle,
                          Resampling resampling);

}  // namespace logos
