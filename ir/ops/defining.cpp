#include "ir/ops/defining.h"

#include <fmt/format.h>

#include <stdexcept>

namespace logos {

void Check::require(bool holds, std::string_view fault) const {
  if (holds) return;
  throw std::logic_error(fmt::format("bad graph: %{} ({}{}{}): {}", id, op_name(node),
                                     node.span.source ? " at " : "", location_of(node.span),
                                     fault));
}

void Check::takes(size_t least, size_t most) const {
  const size_t count = node.operands.size();
  require(count >= least && count <= most, "it has the wrong number of operands");
}

void Check::gives(Kind kind, const TensorType& rows_like, int64_t cols) const {
  require(type.kind == kind, "its result is of the wrong kind");
  require(type.has_rows_of(rows_like) && type.cols() == cols, "its result has the wrong shape");
}

Kind Check::kind_from_first(size_t count, size_t skipped) const {
  for (size_t index = skipped; index < count; ++index) {
    if (operand(index).kind == Kind::Real) return Kind::Real;
  }
  return type.kind;
}

void Check::position(const Position& position) const {
  require(position.scalar >= kNone && position.scalar < std::ssize(graph.scalars),
          "it names a scalar that the graph lacks");
}

void Check::int_column(NodeId column, const TensorType& rows_like) const {
  if (column == kNone) return;
  const TensorType& found = graph[column].type;
  require(found.kind == Kind::Int && found.has_rows_of(rows_like) && found.cols() == 1,
          "it needs one Int for each row");
}

void Check::state(int64_t rows, int64_t cols) const {
  const TensorType& state = graph[node.operands.back()].type;
  const int64_t count = sequences_of(node) == kNone ? 1 : state.rows() / rows;
  require(has_shape(state, count * rows, cols) && state.kind == Kind::Real,
          "its state has the wrong type");
  int_column(sequences_of(node), type);
}

Tensor Evaluation::zeros() const {
  const TensorType& type = node.type;
  return {reference::widest(type.kind), type.actual_rows().value(scalars),
          type.from_end(1).actual().value(scalars)};
}

std::vector<int64_t> Evaluation::strides_of(size_t index) const {
  std::vector<int64_t> sizes = operand(index).actual_shape(scalars);
  while (std::ssize(sizes) > node.type.rank()) sizes.erase(sizes.begin());
  sizes.insert(sizes.begin(), node.type.rank() - sizes.size(), 1);
  return reference::strides_in(sizes);
}

}  // namespace logos
