// Tables of more than 2^31 elements. Only the pages that are touched come to exist.

#include <doctest/doctest.h>

#include "frontend/frontend.h"
#include "tests/driver/comparison.h"

namespace logos {
namespace {

using doctest::Contains;

Graph graph_of(const std::string& sentences) {
  const Environment no_data{.fill = [](const std::string&, const TensorType& type) {
    return Tensor::adopted(type.kind == Kind::Int ? DType::I64 : DType::F32, type.rows(),
                           type.cols(), nullptr);
  }};
  const auto program = parse_text("## Main\n" + sentences, "large.lg", stdlib_folder());
  return trace_program(*program, no_data).graph;
}

TEST_CASE(
    "rows past 2^31 elements are written, gathered, multiplied and attended to on every target") {
  const Graph graph = graph_of(R"(
Let place be an input from 1 to 2097160.
Let X be a 1 by 1024 input tensor of Real.
Let Id be a 1 by 1 input tensor of Int.
Let Table be a 2097160 by 1024 state tensor of Real stored as f16.
Set rows from place of Table to X.
Output rows Id of Table as "Gathered".
Output row place of Table as "Sliced".
Output causal attention of X over Table and Table with 2 heads 2 groups from place
    within a window of 1 as "Attended".
Output (columns 2 through 2 of X) matmul (row place of Table) as "Multiplied".
)");
  constexpr int64_t kLastRow = 2097160;
  Tensor x(DType::F32, 1, 1024);
  for (int64_t col = 0; col < x.size(); ++col) x.set_real(col, static_cast<double>(col));
  Tensor id(DType::I64, 1, 1);
  id.set_real(0, kLastRow);

  for (const std::string& target : targets_under_test()) {
    INFO(target);
    const Compiler compiler(options_for(target), shipped_registry());
    const std::unique_ptr<Engine> engine = compiler.make_engine();
    const Results results = engine->prepare(graph)->run({{kLastRow}, {x, id}});
    REQUIRE(results.size() == 4);
    for (const Tensor& result : results) {
      for (const int64_t col : {1, 512, 1023}) CHECK(result.real_at(col) == col);
    }
  }
}

TEST_CASE("what a target's 32-bit counts cannot hold is refused") {
  const auto compile = [](const char* target, const std::string& sentences) {
    Compiler(options_for(target), shipped_registry()).compile(graph_of(sentences));
  };
  CHECK_THROWS_WITH(compile("msl", R"(
Let X be a 1 by 268435456 state tensor of Real stored as q8_0.
Output relu of X as "Y".)"),
                    Contains("bits in a row of X"));
  CHECK_THROWS_WITH(compile("spyre", R"(
Let X be a 2000000000 by 1 input tensor of Real.
Output relu of X as "Y".)"),
                    Contains("it has 2000000000 rows"));
  CHECK_THROWS_WITH(compile("ptx", R"(
Let X be a 30000000000 by 2 state tensor of Real.
Output the top 1 columns of X as "Y".)"),
                    Contains("tasks, and a launch holds at most"));
}

}  // namespace
}  // namespace logos
