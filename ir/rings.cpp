#include "ir/rings.h"

namespace logos {

int64_t least_of(const Graph& graph, const Position& position) {
  return position.offset + (position.scalar == kNone ? 0 : graph.scalars[position.scalar].min);
}

Position start_in_ring(Position first, int64_t rows) {
  first.offset += rows;
  return first;
}

bool writes_to_ring(const Graph& graph, const Node& node) {
  const auto* write = std::get_if<op::SetRows>(&node.op);
  return write != nullptr && least_of(graph, write->first_row) >= node.type.rows();
}

Position first_row_given(const Graph& graph, const Node& write) {
  Position first = write.as<op::SetRows>().first_row;
  if (writes_to_ring(graph, write)) first.offset -= write.type.rows();
  return first;
}

}  // namespace logos
