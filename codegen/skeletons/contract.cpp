#include "codegen/skeletons/skeletons.h"

namespace logos::tile {

Value multiply(TaskWriter& writer, NodeId id, Range rows, Range cols) {
  const Graph& graph = writer.graph();
  const Node& node = graph[id];
  const auto& matmul = node.as<op::Matmul>();
  const int64_t depth = matmul_shape(graph, node).k;
  const int64_t width = node.type.cols / matmul.heads;

  const std::pair<Value, Value> place = writer.split(cols.start, width, node.type.cols);
  const Value head = place.first;
  const bool has_experts = node.operands.size() > 2;
  const Value block =
      has_experts ? writer.load_index(writer.buffer_of(node.operands[2]), rows.start, head) - 1
                  : head;
  const Range outputs = cols.from(matmul.out_by_in ? block * width + place.second : place.second);

  const auto left = [&](Range terms) {
    const bool is_shared = graph[node.operands[0]].type.cols == depth;
    return writer.tile(node.operands[0], rows,
                       is_shared ? terms : terms.from(head * depth + terms.start));
  };
  const auto right = [&](Range terms) {
    const Range inputs = matmul.out_by_in ? terms : terms.from(block * depth + terms.start);
    if (const auto panels = writer.task().panels.find(id); panels != writer.task().panels.end()) {
      return writer.load(writer.buffer(panels->second), inputs, outputs);
    }
    return matmul.out_by_in ? writer.transpose(writer.tile(node.operands[1], outputs, inputs))
                            : writer.tile(node.operands[1], inputs, outputs);
  };

  // Dot is Real, so an exact product is a sum of outer products.
  if (node.type.kind == Kind::Int) {
    const Value zero = writer.broadcast(writer.integer(0), rows.axis, cols.axis);
    return writer.for_steps(depth, 1, {zero}, [&](Range term, const Builder::Values& sum) {
      const Value a = left(term);
      return Builder::Values{sum[0] + a * right(term)};
    })[0];
  }

  const auto product = [&](Range terms, std::optional<Value> sum) {
    const Value a = to_real(left(terms));
    return writer.dot(a, to_real(right(terms)), sum);
  };
  const int64_t step = writer.task().schedule.tile_depth;
  if (step == 0 || (depth <= step && !writer.limits().sizes_are_arguments)) {
    return product(writer.whole(depth), std::nullopt);
  }
  const Value zero = writer.broadcast(writer.real(0), rows.axis, cols.axis);
  return writer.for_steps(depth, step, {zero}, [&](Range terms, const Builder::Values& sum) {
    return Builder::Values{product(terms, sum[0])};
  })[0];
}

}  // namespace logos::tile
