#include "fusion/needed_rows.h"

#include <doctest/doctest.h>

#include <cmath>

#include "ir/reference.h"

namespace logos {
namespace {

constexpr int64_t kWidth = 6;
const TensorType kRows{Kind::Real, 7, kWidth, 0};

/// Y = rmsnorm(A + X) W, where A attends over H = relu(X), and H is also written to a cache.
struct Layer {
  Graph graph{.scalars = {{"count", 1, 7}}, .nodes = {}, .results = {}, .updates = {}};
  NodeId x = graph.add({op::Input{0}, {}, kRows, {}, "X"});
  NodeId w = graph.add({op::Input{1}, {}, {Kind::Real, kWidth, kWidth}, {}, "W"});
  NodeId cache = graph.add({op::State{}, {}, {Kind::Real, 9, kWidth}, {}, "Cache"});
  NodeId h = graph.add({op::Map{Pointwise::Relu}, {x}, kRows, {}, "H"});
  NodeId written = graph.add({op::SetRows{}, {cache, h}, {Kind::Real, 9, kWidth}});
  NodeId a = graph.add({op::Attention{}, {h, written, written}, kRows, {}, "A"});
  NodeId sum = graph.add({op::Map{Pointwise::Add}, {a, x}, kRows, {}, "Sum"});
  NodeId norm = graph.add({op::Norm{op::NormKind::Rms, kWidth}, {sum}, kRows, {}, "Norm"});
  NodeId y = graph.add({op::Matmul{}, {norm, w}, kRows, {}, "Y"});

  Layer() {
    graph.results = {{"Y", y}};
    graph.updates = {{cache, written}};
  }
};

Graph narrowed_to_last_row(Graph graph) {
  NodeId& result = graph.results[0].node;
  Position last = graph[result].type.actual_rows();
  --last.offset;
  result = graph.add({rows_from(last), {result}, {Kind::Real, 1, kWidth}});
  narrow_to_needed_rows(graph, {result});
  return graph;
}

Tensor varied(int64_t rows) {
  Tensor tensor(DType::F64, rows, kWidth);
  for (int64_t index = 0; index < tensor.size(); ++index)
    tensor.set_real(index, std::sin(index * index + rows));
  return tensor;
}

std::string names_with_one_row(const Graph& graph) {
  std::string names;
  for (const Node& node : graph.nodes) {
    if (node.type.is_one_row() && !node.name.empty()) names += node.name + ' ';
  }
  return names;
}

void check_last_row(const Graph& whole, const Graph& narrowed) {
  for (const int64_t count : {1, 4, 7}) {
    const Bindings bindings{{count}, {varied(count), varied(kWidth)}};
    const auto engine = make_reference_engine();
    const Tensor all = engine->prepare(whole)->run(bindings).front();
    const Tensor last = engine->prepare(narrowed)->run(bindings).front();
    REQUIRE(last.rows() == 1);
    for (int64_t col = 0; col < kWidth; ++col) {
      CHECK(last.real_at(col) == all.real_at((count - 1) * kWidth + col));
    }
  }
}

TEST_CASE("row-wise ops after the attention run on the last row") {
  const Layer layer;
  const Graph narrowed = narrowed_to_last_row(layer.graph);
  CHECK(names_with_one_row(narrowed) == "Sum Norm Y ");
  CHECK(narrowed.updates.size() == 1);
  check_last_row(layer.graph, narrowed);
}

TEST_CASE("a value that another result needs keeps its rows") {
  Layer layer;
  layer.graph.results.push_back({"Sum", layer.sum});
  const Graph narrowed = narrowed_to_last_row(layer.graph);
  CHECK(names_with_one_row(narrowed) == "Norm Y ");
  check_last_row(layer.graph, narrowed);
}

TEST_CASE("a result that mixes rows is computed whole and then cut") {
  Layer layer;
  layer.graph.results = {{"A", layer.a}};
  const Graph whole = pruned(layer.graph);
  const Graph narrowed = narrowed_to_last_row(whole);
  CHECK(names_with_one_row(narrowed).empty());
  check_last_row(whole, narrowed);
}

TEST_CASE("the right side of a product keeps its rows") {
  Graph graph;
  const TensorType square{Kind::Real, kWidth, kWidth};
  const NodeId x = graph.add({op::Input{0}, {}, square, {}, "X"});
  const NodeId h = graph.add({op::Map{Pointwise::Relu}, {x}, square, {}, "H"});
  graph.results = {{"Y", graph.add({op::Matmul{}, {h, h}, square, {}, "Y"})}};
  const Graph narrowed = narrowed_to_last_row(graph);
  verify(narrowed);
  CHECK(names_with_one_row(narrowed) == "Y ");
}

}  // namespace
}  // namespace logos
