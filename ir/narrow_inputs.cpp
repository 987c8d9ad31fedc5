#include "ir/narrow_inputs.h"

#include <algorithm>

namespace logos {

bool is_only_read(const Graph& graph, NodeId id) {
  const auto& input = graph[id].as<op::Input>();
  return input.dtype == DType::F32 && input.storage == Storage{} &&
         std::ranges::count(graph.nodes, id, overwritten_by) == 0 &&
         std::ranges::count(graph.results, id, &Result::node) == 0 &&
         std::ranges::count(graph.updates, id, &Update::version) == 0;
}

Graph with_narrow_inputs(Graph graph, const Bindings& bindings) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    auto* input = std::get_if<op::Input>(&graph.nodes[id].op);
    if (input == nullptr) continue;
    const DType given = bindings.inputs[input->slot].dtype();
    if (is_16_bit(given) && is_only_read(graph, id)) input->dtype = given;
  }
  return graph;
}

}  // namespace logos
