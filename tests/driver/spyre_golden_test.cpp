#include <doctest/doctest.h>

#include "driver/compiler.h"
#include "frontend/frontend.h"
#include "tests/golden.h"

namespace logos {
namespace {

TEST_CASE("Spyre's Triton and KTIR are as they were") {
  const auto folder = std::filesystem::path(LOGOS_SOURCE_DIR) / "tests/driver/golden/spyre";
  const Compiler compiler({.target = "spyre"});
  const Trace trace = trace_program(*parse_file(folder / "kernels.lg", stdlib_folder()), {});
  for (const GeneratedFile& file : compiler.emit(compiler.compile(trace.graph)).files) {
    // The suffix keeps the formatters and linters off it.
    check_golden(folder / (file.name + ".txt"), file.contents);
  }
}

}  // namespace
}  // namespace logos
