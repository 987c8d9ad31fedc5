// The expected values are small enough to check with mental arithmetic.
#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "tests/ir/builder.h"

namespace logos::testing {
namespace {

using Values = std::vector<double>;
using Ints = std::vector<int64_t>;
using enum Pointwise;
using std::numbers::ln2;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
constexpr int64_t kGreatest = std::numeric_limits<int64_t>::max();

Tensor row(const Values& values) { return reals(1, std::ssize(values), values); }
Tensor column(const Values& values) { return reals(std::ssize(values), 1, values); }

Tensor evaluate(Op op, const std::vector<Tensor>& operands, TensorType type) {
  Builder builder;
  return builder.run(builder.apply(std::move(op), operands, type));
}

void expect(const Tensor& actual, const Values& expected) {
  REQUIRE(actual.dtype() == DType::F64);
  REQUIRE(actual.size() == std::ssize(expected));
  for (int64_t index = 0; index < actual.size(); ++index) {
    CAPTURE(index);
    if (std::isnan(expected[index])) {
      CHECK(std::isnan(actual.real_at(index)));
    } else {
      CHECK(actual.real_at(index) == doctest::Approx(expected[index]).epsilon(1e-12));
    }
  }
}

void expect_ints(const Tensor& actual, const Ints& expected) {
  REQUIRE(actual.dtype() == DType::I64);
  REQUIRE(actual.size() == std::ssize(expected));
  for (int64_t index = 0; index < actual.size(); ++index) {
    CHECK(actual.int_at(index) == expected[index]);
  }
}

void expect_map(Pointwise function, const std::vector<Values>& operands, const Values& expected) {
  INFO(std::string(info(function).name));
  std::vector<Tensor> rows;
  for (const Values& operand : operands) rows.push_back(row(operand));
  expect(evaluate(op::Map{function}, rows, real(1, std::ssize(expected))), expected);
}

TEST_CASE("pointwise functions of Reals") {
  const Values a{1, 2, 6};
  const Values b{4, 2, 3};
  expect_map(Add, {a, b}, {5, 4, 9});
  expect_map(Subtract, {a, b}, {-3, 0, 3});
  expect_map(Multiply, {a, b}, {4, 4, 18});
  expect_map(Divide, {a, b}, {0.25, 1, 2});
  expect_map(Power, {a, b}, {1, 4, 216});
  expect_map(Less, {a, b}, {1, 0, 0});
  expect_map(LessOrEqual, {a, b}, {1, 1, 0});
  expect_map(Equal, {a, b}, {0, 1, 0});
  expect_map(NotEqual, {a, b}, {1, 0, 1});
  expect_map(Where, {{0, -1, 2}, a, b}, {4, 2, 6});
  expect_map(Max, {{1, kNan, 3}, {2, 0, kNan}}, {2, kNan, kNan});
  expect_map(Min, {{1, kNan, 3}, {2, 0, kNan}}, {1, kNan, kNan});
  expect_map(Relu, {{-1, 2, kNan}}, {0, 2, kNan});
  expect_map(Negate, {{-1, 2}}, {1, -2});
  expect_map(Abs, {{-1, 2}}, {1, 2});
  expect_map(Sqrt, {{9}}, {3});
  expect_map(Exp, {{ln2}}, {2});
  expect_map(Ln, {{2}}, {ln2});
  expect_map(Sin, {{std::numbers::pi / 6}}, {0.5});
  expect_map(Cos, {{std::numbers::pi / 3}}, {0.5});
  expect_map(Erf, {{0, 40, -40}}, {0, 1, -1});
}

TEST_CASE("activations stay finite at both extremes") {
  const Values x{-1e4, ln2, 1e4};
  expect_map(Sigmoid, {x}, {0, 2.0 / 3, 1});
  expect_map(Silu, {x}, {0, ln2 * 2 / 3, 1e4});
  expect_map(Tanh, {x}, {-1, 0.6, 1});
  expect_map(Softplus, {x}, {0, std::log(3), 1e4});
  expect_map(Cap, {{-1e4, 5 * ln2, 1e4}, {5}}, {-5, 3, 5});
  expect_map(Gelu, {{-1e200, 1, 1e200}},
             {0, (1 + std::tanh(1.044715 * std::sqrt(2 / std::numbers::pi))) / 2, 1e200});
}

TEST_CASE("a row or a column repeats, and an Int is converted") {
  expect(evaluate(op::Map{Add}, {column({10, 20}), ints(1, 3, {1, 2, 3})}, real(2, 3)),
         {11, 12, 13, 21, 22, 23});
}

TEST_CASE("Int arithmetic is exact and wraps") {
  const Tensor x = ints(1, 3, {kGreatest, kLeast, -7});
  const Tensor two = ints(1, 1, {2});
  expect_ints(evaluate(op::Map{Add}, {x, two}, integer(1, 3)), {kLeast + 1, kLeast + 2, -5});
  expect_ints(evaluate(op::Map{Multiply}, {x, two}, integer(1, 3)), {-2, 0, -14});
  expect_ints(evaluate(op::Map{Abs}, {x}, integer(1, 3)), {kGreatest, kLeast, 7});
  expect_ints(evaluate(op::Matmul{}, {x, ints(3, 1, {2, 2, 1})}, integer(1, 1)), {-9});

  Builder b;
  const NodeId one = b.add(op::Number{.integer = 1}, {}, integer(1, 1));
  expect_ints(b.run(b.add(op::Map{ShiftRight}, {b.input(x), one}, integer(1, 3))),
              {kGreatest / 2, kLeast / 2, -4});
}

TEST_CASE("norms work on each segment") {
  using enum op::NormKind;
  const Tensor x = row({1, 7, -2, 2});
  expect(evaluate(op::Norm{Rms, 2}, {x, row({5, 10})}, real(1, 4)), {1, 14, -5, 10});
  expect(evaluate(op::Norm{Layer, 2}, {x, row({2, 3}), row({10, 20})}, real(1, 4)), {8, 23, 8, 23});
  expect(evaluate(op::Norm{L2, 2, 75}, {row({3, 4})}, real(1, 2)), {0.3, 0.4});
  expect(evaluate(op::Norm{Rms, 2, 75}, {row({1, 7})}, real(1, 2)), {0.1, 0.7});
  expect(evaluate(op::Norm{Softmax, 3}, {row({1000, 1000 + ln2, -kInfinity})}, real(1, 3)),
         {1.0 / 3, 2.0 / 3, 0});
}

TEST_CASE("row reductions") {
  const Tensor x = reals(2, 2, {-3, -1, kNan, 5});
  expect(evaluate(op::Reduce{op::Reduction::Sum, 0b10}, {x}, real(2, 1)), {-4, kNan});
  expect(evaluate(op::Reduce{op::Reduction::Max, 0b10}, {x}, real(2, 1)), {-1, kNan});
}

TEST_CASE("rope turns the start of each head by its row's angle") {
  const Tensor x = reals(2, 6, {1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6});
  expect(evaluate(op::Rope{3, Position{1}}, {x, column({1, 0, -1}), column({0, 1, 0})}, real(2, 6)),
         {-2, 1, 3, -5, 4, 6, -1, -2, 3, -4, -5, 6});
  expect(evaluate(op::Rope{6}, {x, row({1, 0}), row({0, 1})}, real(2, 6)),
         {1, -4, 3, 2, 5, 6, 1, -4, 3, 2, 5, 6});
}

TEST_CASE("matmul in both layouts, across heads, and by expert") {
  const Tensor w = reals(4, 2, {1, 2, 3, 4, 5, 6, 7, 8}).converted(DType::BF16);
  const Tensor x = row({1, 10, 100, 1000});
  expect(evaluate(op::Matmul{}, {x, w}, real(1, 2)), {7531, 8642});
  expect(evaluate(op::Matmul{1, true}, {row({1, 10}), w}, real(1, 4)), {21, 43, 65, 87});
  expect(evaluate(op::Matmul{2}, {x, w}, real(1, 4)), {31, 42, 7500, 8600});
  expect(evaluate(op::Matmul{2}, {x, w, ints(1, 2, {2, 1})}, real(1, 4)), {75, 86, 3100, 4200});
  expect(evaluate(op::Matmul{2, true}, {reals(2, 2, {1, 10, 1, 0}), w, ints(2, 2, {4, 1, 2, 4})},
                  real(2, 2)),
         {87, 21, 3, 7});
}

/// With zero queries every key that is seen weighs the same, so the result is their values' mean.
Tensor mean_of_seen(const op::Attention& attention, int64_t rows, const Values& values,
                    const std::vector<Tensor>& more = {}) {
  std::vector operands{column(Values(rows)), column(values), column(values)};
  operands.insert(operands.end(), more.begin(), more.end());
  return evaluate(attention, operands, real(rows, 1));
}

TEST_CASE("attention reads exactly the keys that it sees") {
  expect(mean_of_seen({.first_query = {1}}, 2, {2, 4, 9, kNan}), {3, 5});
  expect(mean_of_seen({.sees_all_keys = true}, 2, {2, 4, 9}), {5, 5});
  expect(mean_of_seen({.first_query = {2}, .window = 2}, 2, {kNan, 4, 8, 16}), {6, 12});
  expect(mean_of_seen({.first_query = {2}, .chunk = 2}, 3, {kNan, kNan, 8, 16, 1}), {8, 12, 1});
  expect(mean_of_seen({.prefix = Position{1}}, 3, {2, 4, 9, kNan}), {3, 3, 5});
  expect(mean_of_seen({.has_row_starts = true}, 3, {2, 4, 8}, {ints(1, 3, {kLeast, 3, 2})}),
         {2, 0, 6});
  expect(mean_of_seen({.first_query = {1}, .has_sinks = true}, 1, {2, 6}, {row({ln2})}), {2});
  expect(mean_of_seen({.has_sinks = true}, 1, {2}, {row({1e4})}), {0});
}

TEST_CASE("attention scales its scores, and head h reads key head h div (H / G)") {
  const Tensor k = reals(2, 2, {0, 1, 1, 0});
  const Tensor v = reals(2, 4, {3, 30, 6, 60, 6, 60, 12, 120});
  expect(evaluate(op::Attention{4, 2, ln2, {1}}, {row({1, 1e5, 1, -1}), k, v}, real(1, 8)),
         {5, 50, 6, 60, 8, 80, 10, 100});
}

TEST_CASE("an attention's body changes its scores") {
  Builder b;
  const NodeId attention =
      b.apply(op::Attention{.first_query = {1}},
              {column({0, 0}), column({0, 0, 0}), column({21, 42, 0}), row({ln2})}, real(2, 1));
  b.graph.nodes[attention].body = linear_bias_body();
  expect(b.run(attention), {35, 15});
}

TEST_CASE("causal conv shifts its state, and leaves the caller's alone") {
  Builder b;
  const Tensor state = column({9, 1, 2});
  const NodeId y =
      b.apply(op::CausalConv{}, {column({3, 4}), column({100, 10, 1}), state}, real(2, 1));
  const NodeId after = b.add(op::StateAfter{}, {y}, real(3, 1));
  expect(b.run(y), {123, 234});
  expect(b.run(after), {2, 3, 4});
  expect(state, {9, 1, 2});
}

TEST_CASE("gated delta: head h takes group h mod G") {
  // With d = 1 and no epsilon, the norm leaves only the sign of M q.
  Builder b;
  const NodeId y =
      b.apply(op::GatedDelta{4, 2, 0, true},
              {row({1, -1}), row({1, 2}), row({5, 5, 5, 5}), row({0, 0, ln2, ln2}),
               row({1, 1, 0.5, 0.5}), row({1, 1, 0.5, 0.5}), row({6}), column({0, 0, 2, 2})},
              real(1, 4));
  expect(b.run(b.add(op::StateAfter{}, {y}, real(4, 1))), {5, 10, 3, 4});
  expect(b.run(y), {3, -3, 4, -4});
}

TEST_CASE("gated delta keeps M as value by key") {
  // M = v k^T = [[0, 1], [0, 7]]; o = (2, 14) / sqrt(2), whose mean square is 50.
  Builder b;
  const NodeId y = b.apply(op::GatedDelta{1, 1, 150},
                           {row({5, 2}), row({0, 1}), row({1, 7}), row({100, 100}), row({1}),
                            row({1}), row({1, 2}), reals(2, 2, {0, 0, 0, 0})},
                           real(1, 2));
  expect(b.run(b.add(op::StateAfter{}, {y}, real(2, 2))), {0, 1, 0, 7});
  expect(b.run(y), {10, 140});
}

TEST_CASE("choices count from 1, and ties go to the lower") {
  expect_ints(evaluate(op::Argmax{}, {reals(2, 2, {1, 5, 5, 2})}, integer(1, 1)), {2});
  expect_ints(evaluate(op::Argmax{}, {row({9, kNan, kNan})}, integer(1, 1)), {2});
  expect_ints(evaluate(op::Argmax{}, {ints(1, 2, {kGreatest - 1, kGreatest})}, integer(1, 1)), {2});
  const Tensor scores = reals(2, 6, {9, 0, 0, 5, 1, 5, 2, 2, 2, 2, 2, 2});
  expect_ints(evaluate(op::TopK{2}, {scores}, integer(2, 2)), {1, 4, 1, 2});
  expect_ints(evaluate(op::TopK{2, 2, 1}, {scores}, integer(2, 2)), {4, 6, 1, 2});
  expect(evaluate(op::Pick{}, {scores, ints(2, 2, {5, 1, 3, 3})}, real(2, 2)), {1, 9, 2, 2});
  expect(evaluate(op::MixHeads{}, {row({1, 2, 3, 4}), row({10, 1})}, real(1, 2)), {13, 24});
}

TEST_CASE("ops that move elements") {
  const Tensor x = ints(3, 2, {1, 2, 3, 4, 5, kGreatest});
  expect_ints(evaluate(rows_from({1}), {x}, integer(2, 2)), {3, 4, 5, kGreatest});
  expect_ints(evaluate(op::Gather{}, {x, ints(1, 2, {3, 1})}, integer(1, 4)), {5, kGreatest, 1, 2});
  expect_ints(evaluate(permuting(integer(3, 2), integer(2, 3), {1, 0}), {x}, integer(2, 3)),
              {1, 3, 5, 2, 4, kGreatest});
  CHECK(evaluate(*reshaping(integer(3, 2), integer(2, 3)), {x}, integer(2, 3)).cols() == 3);
  expect(evaluate(op::Copy{}, {row({1, 2})}, real(1, 2)), {1, 2});
  expect(evaluate(slicing(real(1, 8), 2, 1, 4), {row({1, 2, 3, 4, 5, 6, 7, 8})}, real(1, 4)),
         {2, 3, 6, 7});
  expect(evaluate(op::Join{2}, {row({1, 2, 3, 4}), ints(1, 2, {8, 9})}, real(1, 6)),
         {1, 2, 8, 3, 4, 9});
}

TEST_CASE("a write leaves the older version to its readers") {
  Builder b;
  const NodeId old = b.apply(op::Map{Negate}, {column({1, 2, 3})}, real(3, 1));
  const NodeId written = b.add(op::SetRows{{1}}, {old, b.input(ints(1, 1, {7}))}, real(3, 1));
  expect(b.run(b.add(op::Join{}, {old, written}, real(3, 2))), {-1, -1, -2, 7, -3, -3});
}

TEST_CASE("a write to a ring wraps around, where another is refused") {
  const std::vector operands{column({1, 2, 3}), column({7, 8})};
  expect(evaluate(op::SetRows{.first_row = {5}, .wraps = true}, operands, real(3, 1)), {8, 2, 7});
  CHECK_THROWS_WITH(evaluate(op::SetRows{{5}}, operands, real(3, 1)), doctest::Contains("E0503"));
}

TEST_CASE("executables share state until it is reset") {
  Builder b;
  const ScalarId position = b.scalar("position", 3, 1);
  const ScalarId count = b.scalar("T", 3, 2);
  const NodeId cache = b.add(op::State{}, {}, real(3, 1), "Cache");
  const NodeId x = b.add(op::Input{}, {}, {Kind::Real, 3, 1, count});
  const NodeId written = b.add(op::SetRows{{-1, position}}, {cache, x}, real(3, 1));
  b.graph.results = {{"Cache", written}};
  b.graph.updates = {{cache, written}};

  const auto engine = make_reference_engine();
  const auto prefill = engine->prepare(b.graph);
  const auto decode = engine->prepare(b.graph);
  const Tensor first = prefill->run({{1, 2}, {column({1, 2})}})[0];
  expect(decode->run({{3, 1}, {column({3})}})[0], {1, 2, 3});
  expect(first, {1, 2, 0});
  engine->reset_state();
  expect(decode->run({{2, 1}, {column({5})}})[0], {0, 5, 0});
}

TEST_CASE("a computed row number is checked as it is used") {
  Builder b;
  const NodeId ids = b.apply(op::Map{Negate}, {ints(1, 1, {-3})}, integer(1, 1));
  CHECK_THROWS_WITH_AS(b.run(b.add(op::Gather{}, {b.input(column({1, 2})), ids}, real(1, 1))),
                       "error[E0504]: item 1 names row 3, but there are rows 1 to 2", Error);
}

TEST_CASE("a constant is computed in float64, whatever else the graph holds") {
  Builder b;
  b.input(row({1}));
  const NodeId weight = b.add(op::Constant{row({1, 2}).converted(DType::F16)}, {}, real(1, 2));
  const NodeId three = b.add(op::Number{3}, {}, real(1, 1));
  const NodeId thirds = b.add(op::Map{Divide}, {weight, three}, real(1, 2));
  expect(evaluate_constant(b.graph, thirds), {1.0 / 3, 2.0 / 3});
  expect(evaluate_constant(b.graph, weight), {1, 2});
}

}  // namespace
}  // namespace logos::testing
