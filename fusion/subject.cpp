#include "fusion/subject.h"

namespace logos {

Subject make_subject(const Graph& graph, bool with_constant_maps) {
  Subject subject{graph,
                  readers_of(graph),
                  {},
                  {},
                  std::vector<bool>(graph.nodes.size()),
                  load_time_nodes(graph)};
  for (const Result& result : graph.results) subject.is_result[result.node] = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    subject.is_op.push_back(subject.is_constant[id] ? with_constant_maps && graph[id].is<op::Map>()
                                                    : is_op(graph[id]));
    if (!subject.is_op[id]) continue;
    subject.ops.push_back(id);
    subject.ops_by_index.at(graph[id].op.index()).push_back(id);
  }
  return subject;
}

}  // namespace logos
