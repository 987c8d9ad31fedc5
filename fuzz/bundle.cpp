// The input is a bundle's plan.json. It is opened and not run, since kernels trust their arguments.
#include "driver/bundling/bundle.h"

#include "fuzz/support.h"
#include "runtime/bundle.h"
#include "runtime/bundles/plan.h"
#include "runtime/system/home.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos;
  using namespace logos::fuzz;
  if (!std::filesystem::exists(folder() / "liblogos.so")) {
    const auto program = parse_file(home_folder() / "fuzz/bundle.lg", stdlib_folder());
    write_bundle(Compiler({}), trace_program(*program, {}), folder());
  }
  // The checksum would refuse every mutation, so it is added afterwards.
  const std::string text(text_of(data, size));
  save("plan.json", text.starts_with('{') && text.ends_with('}') ? sealed_plan(text) : text);
  try_reading([] { Bundle(folder(), {.threads = 1, .cuda_driver = folder() / "no driver"}); });
  return 0;
}
