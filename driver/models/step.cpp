#include "driver/models/step.h"

#include <algorithm>

#include "runtime/executor.h"

namespace logos {

ScalarId find_scalar(const Graph& graph, std::string_view name) {
  const auto scalar = std::ranges::find(graph.scalars, name, &Scalar::name);
  if (scalar == graph.scalars.end()) return kNone;
  return static_cast<ScalarId>(scalar - graph.scalars.begin());
}

CompiledStep::CompiledStep(const Trace& trace, Engine& engine)
    : graph_(trace.graph), executable_(engine.prepare(graph_)), bindings_(trace.bindings) {
  for (const Node& node : graph_.nodes) {
    if (node.is<op::Input>()) inputs_.emplace(node.name, &node);
  }
}

void CompiledStep::set_scalar(std::string_view name, int64_t value) {
  if (const ScalarId id = find_scalar(graph_, name); id != kNone) bindings_.scalars[id] = value;
}

void CompiledStep::set_input(std::string_view name, Tensor value) {
  const auto input = inputs_.find(name);
  if (input == inputs_.end()) return;
  const Node& node = *input->second;
  if (!node.type.has_fixed_rows()) bindings_.scalars[node.type.shape[0].scalar] = value.rows();
  bindings_.inputs[node.as<op::Input>().slot] = std::move(value);
}

void CompiledStep::set_column(std::string_view name, std::span<const int64_t> values) {
  Tensor column(DType::I64, std::ssize(values), 1);
  for (int64_t row = 0; row < column.rows(); ++row) column.set_int(row, values[row]);
  set_input(name, std::move(column));
}

void CompiledStep::apply() { executable_->run(bindings_); }

Tensor CompiledStep::run() { return std::move(executable_->run(bindings_).front()); }

void CompiledStep::start(bool is_fed) {
  dynamic_cast<DeviceExecutable&>(*executable_).start(bindings_, is_fed);
}

Tensor CompiledStep::collect() { return dynamic_cast<DeviceExecutable&>(*executable_).collect(); }

}  // namespace logos
