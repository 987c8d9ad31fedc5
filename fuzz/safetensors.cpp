// The input is a .safetensors file.
#include "fuzz/support.h"
#include "runtime/formats/tensor_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos::fuzz;
  const std::filesystem::path path = save("input.safetensors", text_of(data, size));
  try_reading([&] {
    for (const auto& [name, tensor] : logos::read_safetensors(path)) touch(tensor);
  });
  return 0;
}
