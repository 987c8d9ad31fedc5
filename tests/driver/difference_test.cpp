// How `verify` judges a rounded value.
#include "driver/reports/difference.h"

#include <doctest/doctest.h>

#include <cmath>

#include "driver/reports/verification.h"
#include "ir/formats.h"

namespace logos {
namespace {

constexpr double kTolerance = VerifyOptions{}.tolerance;

/// One block: these values, and then zeros.
Tensor block_of(const std::vector<double>& values) {
  Tensor tensor(DType::F64, 1, kRun);
  for (int64_t index = 0; index < std::ssize(values); ++index)
    tensor.set_real(index, values[index]);
  return tensor;
}

bool passes(const std::vector<double>& found, const std::vector<double>& unrounded, DType format) {
  return rounding_difference(block_of(found), block_of(unrounded), format).error <= kTolerance;
}

TEST_CASE("a 16-bit float may go either way near a tie, and only there") {
  for (const auto& [format, first] : {std::pair{DType::F16, 1024.0}, {DType::BF16, 128.0}}) {
    CHECK(passes({first}, {first + 0.499}, format));
    CHECK(passes({first + 1}, {first + 0.499}, format));
    CHECK(!passes({first + 2}, {first + 0.499}, format));
    CHECK(!passes({first + 1}, {first + 0.3}, format));
    CHECK(!passes({first}, {first + 0.7}, format));
    // Steps are half as wide below a power of two.
    CHECK(!passes({first}, {first - 0.45}, format));
    CHECK(!passes({NAN}, {first}, format));
  }
  CHECK(passes({INFINITY}, {65519.9}, DType::F16));
  CHECK(!passes({INFINITY}, {65504}, DType::F16));
}

TEST_CASE("so may a quant, and a block's scale") {
  CHECK(passes({127, 4}, {127, 3.499}, DType::Q8_0));
  CHECK(!passes({127, 4}, {127, 3.4}, DType::Q8_0));
  CHECK(!passes({127, 5}, {127, 3.499}, DType::Q8_0));
  CHECK(!passes({127, 3.25}, {127, 3.25}, DType::Q8_0));
  CHECK(!passes({127, NAN}, {127, 3}, DType::Q8_0));

  const double next = 1 + 0x1p-10;
  const double near_tie = 1 + 0.499 * 0x1p-10;
  CHECK(passes({127 * next, 50 * next}, {127 * near_tie, 50}, DType::Q8_0));
  CHECK(!passes({127 * next, 50 * next}, {127, 50}, DType::Q8_0));
}

TEST_CASE("the reference goes on from the side of a tie that the target took") {
  // In float32 the sum is exactly the tie, which goes down; in float64 it is just above.
  const auto program = parse_text(R"(## Main
Let Sum be the tensor [2049] plus the tensor [1e-6].
Let Table be a 2 by 1 tensor of Real stored as f16.
Set row 2 of Table to Sum.
Let Rest be Table minus 2047.
Let Again be (Sum rounded to f16) minus 2047.
)",
                                  "tie.lg", stdlib_folder());
  for (const bool fuse : {true, false}) {
    const Compiler compiler({.fusion = {.fuse = fuse}});
    CHECK(verify_program(compiler, *program, {}, {}).worst_error < 1e-6);
  }
}

TEST_CASE("a rounding is found wherever it was written, and in every format") {
  const auto check_agrees = [](const std::string& sentences) {
    INFO(sentences);
    const auto program = parse_text("## Main\n" + sentences, "rounded.lg", stdlib_folder());
    static const Compiler kCompiler({});
    CHECK_NOTHROW(verify_program(kCompiler, *program, {}, {}));
  };
  for (const std::string format : {"f16", "bf16", "int8"}) {
    check_agrees("Let S be a 5 by 32 state tensor of Real stored as " + format + R"(.
Let X be a 3 by 32 input tensor of Real.
Let Ids be a 3 by 1 input tensor of Int.
Set rows (the tensor [4, 1, 4] of Int) of S to X.
Set rows Ids of S to X * 2.
Set rows from 2 of S to X * 3.
Set rows from 3 of S to X * 4.
Output S * 2 as "Y".
)");
  }
  for (const std::string format : {"q4_0", "q5_0", "q8_0"}) {
    check_agrees(
        "Let Z be a 1 by 1 input tensor of Real.\n"
        "Let W be a random 3 by 96 tensor with seed 7.\nOutput W rounded to " +
        format + " as \"Q\".\n");
  }
}

}  // namespace
}  // namespace logos
