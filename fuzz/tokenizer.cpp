// The input is a tokenizer.json, and then a text to encode and decode with it.
#include "fuzz/support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos;
  using namespace logos::fuzz;
  std::string_view input = text_of(data, size);
  save("tokenizer.json", take_part(input));
  const std::string_view text = input.substr(0, first_invalid_byte(input).value_or(input.size()));
  try_reading([&] { explore(Tokenizer(folder()), text); });
  return 0;
}
