#include "ir/ops/matmul.h"

#include <fmt/format.h>

#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

/// One head of one row, as it is multiplied by a block of the weight.
template <class T>
struct Product {
  int64_t row;
  int64_t head;
  std::vector<T> x;
  std::vector<T> sum;
};

/// Goes through the weight a row at a time, so it is never widened whole, and a block that no row
/// chooses is never read.
template <class T>
void multiply(const op::Matmul& matmul, const MatmulShape& shape, Operands operands, Tensor& out) {
  const Tensor& x = operands[0];
  const Tensor& w = operands[1];
  std::vector<std::vector<Product<T>>> products(shape.blocks);
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t head = 0; head < matmul.heads; ++head) {
      const int64_t block = operands.size() > 2 ? operands[2].int_at(row * matmul.heads + head) - 1
                                                : head % shape.blocks;
      products[block].push_back({row, head,
                                 read<T>(x, row, x.cols() == shape.k ? 0 : head, shape.k),
                                 std::vector<T>(shape.n)});
    }
  }

  const int64_t block_rows = w.rows() / shape.blocks;
  for (int64_t block = 0; block < shape.blocks; ++block) {
    if (products[block].empty()) continue;
    for (int64_t i = 0; i < block_rows; ++i) {
      const std::vector<T> weights = read<T>(w, block * block_rows + i, 0, w.cols());
      for (Product<T>& product : products[block]) {
        if (matmul.out_by_in) {
          product.sum[i] = dot(product.x, weights);
        } else {
          add_scaled(product.sum, product.x[i], weights);
        }
      }
    }
    for (const Product<T>& product : products[block]) {
      write(out, product.row, product.head, product.sum);
    }
  }
}

}  // namespace

std::string op::Matmul::attributes(const Node& /*node*/) const {
  return (heads == 1 ? "" : fmt::format(" heads={}", heads)) + (out_by_in ? " out_by_in" : "");
}

void op::Matmul::verify(const Check& check) const {
  check.takes(2, 4);
  const TensorType& x = check.operand(0);
  const TensorType& w = check.operand(1);
  check.gives(check.kind_from_first(2), x, check.type.cols());
  check.require(divides(heads, check.type.cols()), "its heads do not divide its width");
  const int64_t n = check.type.cols() / heads;
  const bool has_experts = experts_of(check.node) != kNone;
  const auto fits = [&](int64_t k) {
    const int64_t block_rows = out_by_in ? n : k;
    return w.is_fixed() && w.rank() <= 2 && w.cols() == (out_by_in ? k : n) &&
           (has_experts ? divides(block_rows, w.rows())
                        : w.rows() == heads * block_rows || w.rows() == block_rows);
  };
  check.require((divides(heads, x.cols()) && fits(x.cols() / heads)) ||
                    (has_experts && out_by_in && fits(x.cols())),
                "its weight has the wrong shape");
  if (!has_experts) return;
  const TensorType& experts = check.operand(2);
  check.require(experts.kind == Kind::Int && experts.has_rows_of(x) && experts.cols() == heads,
                "it needs an Int expert for each row and head");
  const NodeId pairs = sorted_pairs_of(check.node);
  check.require(pairs == kNone || (check.graph[pairs].is<op::SortPairs>() &&
                                   check.graph[pairs].operands[0] == experts_of(check.node) &&
                                   check.graph[pairs].type.rows() ==
                                       matmul_shape(check.graph, check.node).blocks),
                "its pairs are not those of its experts");
}

Read op::Matmul::reads(const Graph& /*graph*/, const Node& /*node*/, size_t operand) const {
  if (operand == 1) return {Read::Address};
  return {operand == 0 ? Read::Parts : Read::Memory, /*is_in_own_row=*/operand != 3};
}

Tensor op::Matmul::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  (out.dtype() == DType::I64
       ? multiply<uint64_t>
       : multiply<double>)(*this, matmul_shape(at.graph, at.node), at.in, out);
  return out;
}

std::vector<IndexUse> op::Matmul::index_uses(const Graph& graph, const Node& node) const {
  if (experts_of(node) == kNone) return {};
  return {{2, {matmul_shape(graph, node).blocks}, "expert"}};
}

NodeId experts_of(const Node& node) {
  return node.is<op::Matmul>() && node.operands.size() > 2 ? node.operands[2] : kNone;
}

NodeId sorted_pairs_of(const Node& node) {
  return node.is<op::Matmul>() && node.operands.size() > 3 ? node.operands[3] : kNone;
}

MatmulShape matmul_shape(const Graph& graph, const Node& matmul) {
  const auto& attributes = matmul.as<op::Matmul>();
  const TensorType& x = graph[matmul.operands[0]].type;
  const TensorType& w = graph[matmul.operands[1]].type;
  const int64_t n = matmul.type.cols() / attributes.heads;
  if (attributes.out_by_in) return {w.cols(), n, w.rows() / n};
  const int64_t k = x.cols() / attributes.heads;
  return {k, n, w.rows() / k};
}

}  // namespace logos
