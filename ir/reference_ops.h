// The arithmetic of the reference evaluator: one function an op, from whole tensors to a whole
// tensor. Operands come in any stored type; results are F64 or I64.
#pragma once

#include <span>

#include "ir/graph.h"

namespace logos::reference {

/// A node's operands, in order.
using Operands = std::span<const Tensor>;

/// The functions below fill `out`, which has the node's shape and holds zeros.
void map(const PointwiseInfo& function, Operands operands, Tensor& out);
void norm(const op::Norm& norm, Operands operands, Tensor& out);
void reduce_rows(op::Reduction reduction, const Tensor& x, Tensor& out);
void rope(int64_t head_width, int64_t first_row, Operands operands, Tensor& out);
void matmul(const op::Matmul& matmul, const MatmulShape& shape, Operands operands, Tensor& out);
void mix_heads(const Tensor& x, const Tensor& weights, Tensor& out);
void top_k(const op::TopK& top, const Tensor& scores, Tensor& out);
void sort_pairs(const Tensor& experts, Tensor& out);
void sample(const op::Sample& sample, Operands operands, Tensor& out);
void argmax(const Tensor& x, Tensor& out);
void hadamard(const Tensor& x, int64_t size, Tensor& out);

/// Also fills `log_sum_exp`, which is rows by heads.
void attention(const Node& node, std::span<const int64_t> scalars, Operands operands, Tensor& out,
               Tensor& log_sum_exp);

/// These two advance `state`, an F64 copy of their last operand.
void causal_conv(Operands operands, Tensor& state, Tensor& out);
void gated_delta(const op::GatedDelta& delta, Operands operands, Tensor& state, Tensor& out);

}  // namespace logos::reference
