// The input is a .npy file.
#include "fuzz/support.h"
#include "runtime/formats/tensor_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos::fuzz;
  try_reading([&] { touch(logos::read_npy(save("input.npy", text_of(data, size)))); });
  return 0;
}
