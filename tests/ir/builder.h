// Small graphs for tests, built without the front end.
#pragma once

#include <memory>
#include <vector>

#include "ir/body.h"
#include "ir/reference.h"

namespace logos::testing {

inline TensorType real(int64_t rows, int64_t cols) { return {Kind::Real, rows, cols}; }
inline TensorType integer(int64_t rows, int64_t cols) { return {Kind::Int, rows, cols}; }

inline Tensor reals(int64_t rows, int64_t cols, const std::vector<double>& values) {
  Tensor tensor(DType::F64, rows, cols);
  for (int64_t index = 0; index < tensor.size(); ++index) tensor.set_real(index, values.at(index));
  return tensor;
}

inline Tensor ints(int64_t rows, int64_t cols, const std::vector<int64_t>& values) {
  Tensor tensor(DType::I64, rows, cols);
  for (int64_t index = 0; index < tensor.size(); ++index) tensor.set_int(index, values.at(index));
  return tensor;
}

struct Builder {
  Graph graph;
  Bindings bindings;

  NodeId add(Op op, std::vector<NodeId> operands, TensorType type, std::string name = "") {
    return graph.add({std::move(op), std::move(operands), type, {}, std::move(name)});
  }

  NodeId input(const Tensor& tensor, std::string name = "") {
    const bool is_int = tensor.dtype() == DType::I64;
    const op::Input op{static_cast<int>(bindings.inputs.size()), is_int ? DType::I64 : DType::F32};
    bindings.inputs.push_back(tensor);
    return add(op, {}, {is_int ? Kind::Int : Kind::Real, tensor.rows(), tensor.cols()},
               std::move(name));
  }

  ScalarId scalar(std::string name, int64_t max, int64_t value) {
    graph.scalars.push_back({std::move(name), 1, max});
    bindings.scalars.push_back(value);
    return static_cast<ScalarId>(graph.scalars.size() - 1);
  }

  /// Adds a node for `op`, after an input for each operand.
  NodeId apply(Op op, const std::vector<Tensor>& operands, TensorType type) {
    std::vector<NodeId> ids;
    for (const Tensor& operand : operands) ids.push_back(input(operand));
    return add(std::move(op), ids, type);
  }

  Tensor run(NodeId result) {
    graph.results = {{"result", result}};
    return make_reference_engine()->prepare(graph)->run(bindings).at(0);
  }
};

/// The body `score - slope * |query position - key position|`, with the slopes as operand 3.
inline std::shared_ptr<const Graph> linear_bias_body() {
  using enum Pointwise;
  Graph body;
  BodyBuilder add(body);
  const NodeId query = add.variable(variable::kQuery);
  const NodeId gap = add.map(Abs, {add.map(Subtract, {query, add.variable(variable::kKey)})});
  const NodeId one = add.integer(1);
  const NodeId slope = add.item({3}, Kind::Real, {one, add.variable(variable::kHead)});
  const NodeId bias = add.map(Multiply, {slope, gap});
  body.results = {{"score", add.map(Subtract, {add.variable(variable::kScore), bias})}};
  return std::make_shared<Graph>(body);
}

}  // namespace logos::testing
