#include "driver/reports/seeded_step.h"

#include "driver/models/step.h"

namespace logos {

Bindings seeded_step(const Trace& step, int64_t count, int64_t position, int64_t vocabulary,
                     Random& random) {
  Bindings bindings = step.bindings;
  if (const ScalarId id = find_scalar(step.graph, "position"); id != kNone)
    bindings.scalars[id] = position;
  for (const Node& node : step.graph.nodes) {
    if (!node.is<op::Input>() || node.name != "Tokens") continue;
    if (!node.type.has_fixed_rows()) bindings.scalars[node.type.shape[0].scalar] = count;
    const std::vector<int64_t> tokens = seeded_tokens(count, vocabulary, random);
    Tensor column(DType::I64, count, 1);
    for (int64_t row = 0; row < count; ++row) column.set_int(row, tokens[row] + 1);
    bindings.inputs[node.as<op::Input>().slot] = std::move(column);
  }
  return bindings;
}

}  // namespace logos
