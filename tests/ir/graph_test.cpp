#include <doctest/doctest.h>

#include <set>
#include <stdexcept>

#include "tests/golden.h"
#include "tests/ir/builder.h"

namespace logos::testing {
namespace {

using doctest::Contains;

/// Embeds T tokens, appends them to a cache, and attends over it.
struct Step : Builder {
  ScalarId position = scalar("position", 8, 1);
  ScalarId count = scalar("T", 4, 2);
  TensorType block{Kind::Real, 4, 2, count};
  NodeId tokens = add(op::Input{0, DType::I64}, {}, {Kind::Int, 4, 1, count}, "Tokens");
  NodeId table = add(op::Constant{Tensor(DType::BF16, 5, 2), "embedding"}, {}, real(5, 2));
  NodeId slopes = add(op::Constant{reals(1, 2, {0.5, 0.25})}, {}, real(1, 2));
  NodeId cache = add(op::State{}, {}, real(8, 2), "Cache");
  NodeId x = add(op::Gather{}, {table, tokens}, block, "X");
  NodeId written = add(op::SetRows{{-1, position}}, {cache, x}, real(8, 2), "Cache");
  NodeId y = add(op::Attention{.heads = 2, .groups = 2, .first_query = {-1, position}},
                 {x, written, written, slopes}, block, "Y");

  Step() {
    const auto source = std::make_shared<Source>("step.lg", std::vector<std::string>{"Set rows."});
    graph.nodes[written].span = {source, 1, 1, 1, 9};
    graph.nodes[y].body = linear_bias_body();
    graph.results = {{"Y", y}};
    graph.updates = {{cache, written}};
    bindings.inputs = {ints(2, 1, {1, 5})};
  }
};

TEST_CASE("a graph prints one node a line") {
  check_golden("tests/ir/golden/step.txt", to_string(Step().graph));
}

TEST_CASE("different ops have different descriptions") {
  Tensor large(DType::F32, 3, 4);
  const Tensor zeros = large;
  large.set_real(11, 1e-30);
  const std::vector<Node> nodes{
      {op::Constant{zeros}, {}, real(3, 4)},
      {op::Constant{large}, {}, real(3, 4)},
      {op::Constant{large.reshaped(4, 3)}, {}, real(4, 3)},
      {op::Constant{large, "w"}, {}, real(3, 4)},
      {op::Number{0.0}, {}, real(1, 1)},
      {op::Number{-0.0}, {}, real(1, 1)},
      {op::Number{0.1}, {}, real(1, 1)},
      {op::Number{0.10000000000000002}, {}, real(1, 1)},
      {op::Number{}, {}, integer(1, 1)},
      {rows_from({1}), {}, real(1, 4)},
      {rows_from({1}), {}, real(2, 4)},
      {rows_from({1, 0}), {}, real(2, 4)},
      {op::View{op::View::Form::Reshape}, {}, real(2, 6)},
      {op::View{op::View::Form::Reshape}, {}, real(6, 2)},
      {op::SetRows{}, {}, real(2, 4)},
      {op::SetRows{.first_row = {}, .wraps = true}, {}, real(2, 4)},
      {op::Rope{4}, {}, real(1, 4)},
      {op::Rope{4, Position{}}, {}, real(1, 4)},
      {op::Attention{}, {}, real(1, 4)},
      {op::Attention{.window = 2}, {}, real(1, 4)},
      {op::Attention{.chunk = 2}, {}, real(1, 4)},
      {op::Attention{}, {}, real(1, 4), {}, "", linear_bias_body()},
  };
  std::set<std::string> seen;
  for (const Node& node : nodes) CHECK_MESSAGE(seen.insert(describe(node)).second, describe(node));
}

TEST_CASE("verify names the node and the rule that it breaks") {
  Step step;
  verify(step.graph);
  std::vector<Node>& nodes = step.graph.nodes;
  const char* expected = "";
  SUBCASE("order") {
    nodes[step.x].operands[0] = step.y;
    expected = "%4 (gather): an operand does not stand before it";
  }
  SUBCASE("shape") {
    nodes[step.y].type.shape[0].scalar = kNone;
    expected = "%6 (attention): its result has the wrong shape";
  }
  SUBCASE("operand count") {
    nodes[step.y].operands.resize(2);
    expected = "wrong number of operands";
  }
  SUBCASE("bounds") {
    step.graph.scalars[step.count].max = 5;
    expected = "a run-time size can leave its bounds";
  }
  SUBCASE("broadcast") {
    step.add(op::Map{Pointwise::Add}, {step.x, step.cache}, step.block);
    expected = "does not repeat to its shape";
  }
  SUBCASE("weight") {
    step.add(op::Matmul{}, {step.x, step.table}, step.block);
    expected = "its weight has the wrong shape";
  }
  SUBCASE("update") {
    step.graph.updates[0].version = step.x;
    expected = "not a version of its state";
  }
  CHECK_THROWS_WITH_AS(verify(step.graph), Contains(expected), std::logic_error);
}

TEST_CASE("bindings are checked before a run, in the program's own numbers") {
  Step step;
  step.bindings.scalars[step.position] = 7;
  check_bindings(step.graph, step.bindings);
  const char* expected = "";
  SUBCASE("scalar") {
    step.bindings.scalars[step.position] = 0;
    expected = "error[E0501]: position must be from 1 to 8, but it is 0";
  }
  SUBCASE("rows of an input") {
    step.bindings.inputs[0] = ints(4, 1, {1, 1, 1, 1});
    expected = "error[E0502]: Tokens must be 2 by 1 of Int, but the tensor given is 4 by 1 of Int";
  }
  SUBCASE("kind of an input") {
    step.bindings.inputs[0] = reals(2, 1, {1, 1});
    expected = "the tensor given is 2 by 1 of Real";
  }
  SUBCASE("missing input") {
    step.bindings.inputs.clear();
    expected = "error[E0502]: no tensor is given for Tokens";
  }
  SUBCASE("position") {
    step.bindings.scalars[step.position] = 8;
    expected =
        "step.lg:1:1: error[E0503]: this writes rows 8 to 9 of Cache, which has rows 1 to 8\n"
        "    1 | Set rows.\n"
        "      | ^^^^^^^^\n"
        "note: position is 8";
  }
  SUBCASE("row number") {
    step.bindings.inputs[0] = ints(2, 1, {1, 6});
    expected = "error[E0504]: item 2 names row 6, but there are rows 1 to 5";
  }
  SUBCASE("row number behind a reshape") {
    const NodeId ids =
        step.apply(*reshaping(integer(1, 2), integer(2, 1)), {ints(1, 2, {0, 1})}, integer(2, 1));
    step.add(op::Gather{}, {step.table, ids}, real(2, 2));
    expected = "item 1 names row 0, but there are rows 1 to 5\nhelp: everything counts from 1";
  }
  SUBCASE("expert") {
    step.add(op::Matmul{1, true}, {step.slopes, step.cache, step.input(ints(1, 1, {3}))},
             real(1, 4));
    expected = "item 1 names expert 3, but there are experts 1 to 2";
  }
  CHECK_THROWS_WITH_AS(check_bindings(step.graph, step.bindings), Contains(expected), Error);
}

}  // namespace
}  // namespace logos::testing
