// The input is a preprocessor_config.json, a zero byte, and a JPEG or PNG file.
#include "runtime/images/image.h"

#include "fuzz/support.h"
#include "runtime/images/image_processor.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos;
  using namespace logos::fuzz;
  std::string_view input = text_of(data, size);
  save(kPreprocessorFile, take_part(input));

  // A part that is refused is replaced, so that the other is still used.
  Image image({5, 3});
  ImageProcessor processor;
  try_reading([&] { image = read_image(save("image", input)); });
  try_reading([&] { processor = read_image_processor(folder()); });

  // Large sizes take the same paths as small ones, and would slow the fuzzer to a crawl.
  constexpr int64_t kMostFuzzedSide = 512;
  const ImageSize resized = processor.size.value_or(image.size);
  if (std::max({image.size.width, image.size.height, resized.width, resized.height,
                processor.shortest_edge.value_or(0)}) > kMostFuzzedSide) {
    return 0;
  }
  try {
    touch(processor.pixel_values(image));
  } catch (const Error& refusal) {
    if (!refusal.message().starts_with(kPreprocessorFile)) throw;
  }
  return 0;
}
