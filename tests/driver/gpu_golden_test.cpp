// A few whole kernels for each GPU, so that a change to the lowering shows as a diff.

#include <doctest/doctest.h>

#include "driver/compiler.h"
#include "frontend/frontend.h"
#include "tests/golden.h"

namespace logos {
namespace {

/// A row kernel, a product of one row and a product of many.
constexpr const char* kProgram = R"(## Main
Let X be a 1 by 128 tensor of Real.
Let W be a 32 by 128 tensor of Real.
Let Y be X projected by W.

Let Block be a 16 by 32 tensor of Real.
Let Mixer be a 32 by 32 tensor of Real.
Let Mixed be Block matmul Mixer.
Let Normal be rmsnorm of Mixed across 2 heads per row.
)";

TEST_CASE("the GPUs' kernels are as they were") {
  const Graph graph = trace_program(*parse_text(kProgram, "three.lg", stdlib_folder()), {}).graph;
  std::shared_ptr<const Registry> registry;
  for (const char* target : {"ptx", "msl"}) {
    const Compiler compiler({.target = target, .fusion = {.fuse = false}}, registry);
    registry = compiler.registry();
    const GeneratedFile code = compiler.emit(compiler.compile(graph)).files.at(0);
    check_golden("tests/driver/golden/" + code.name, code.contents);
  }
}

}  // namespace
}  // namespace logos
