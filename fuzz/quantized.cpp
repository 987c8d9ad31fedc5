// The input is a quantized model's config.json, and then its model.safetensors.
#include "fuzz/support.h"
#include "runtime/formats/checkpoint.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos::fuzz;
  std::string_view input = text_of(data, size);
  save("config.json", take_part(input));
  save("model.safetensors", input);
  try_reading([] { explore(*logos::open_checkpoint(folder())); });
  return 0;
}
