#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <string_view>

#include "ir/graph.h"

namespace logos {
namespace {

/// A body as nested expressions, with `@0` for its first variable. A part with several readers is
/// numbered where it first stands.
class BodyPrinter {
 public:
  explicit BodyPrinter(const Graph& body)
      : body_(body), reads_(body.nodes.size()), is_printed_(body.nodes.size()) {
    for (const Node& node : body.nodes) {
      for (const NodeId operand : node.operands) ++reads_[operand];
    }
  }

  std::string formula(NodeId id) {
    const Node& node = body_[id];
    if (node.is<op::Input>()) return fmt::format("@{}", node.as<op::Input>().slot);
    if (node.operands.empty()) return describe(node);
    if (reads_[id] > 1 && is_printed_[id]) return fmt::format("#{}", id);
    is_printed_[id] = true;
    std::vector<std::string> operands;
    for (const NodeId operand : node.operands) operands.push_back(formula(operand));
    // An Int op and a Real one of the same Ints differ where the first wraps.
    return fmt::format("{}{}{}({})", reads_[id] > 1 ? fmt::format("#{}=", id) : "", describe(node),
                       node.type.kind == Kind::Int ? ":int" : "", fmt::join(operands, ", "));
  }

 private:
  const Graph& body_;
  std::vector<int> reads_;
  std::vector<bool> is_printed_;
};

std::string line_of(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::string text = fmt::format("%{} = {}", id, describe(node));
  if (!node.operands.empty()) text += fmt::format(" (%{})", fmt::join(node.operands, ", %"));
  text += " : " + to_string(node.type, graph);
  std::vector<std::string> origin;
  if (!node.name.empty()) origin.push_back(node.name);
  if (node.span.line != 0) origin.push_back(fmt::format("line {}", node.span.line));
  if (!origin.empty()) text += fmt::format("  # {}", fmt::join(origin, ", "));
  return text + "\n";
}

}  // namespace

std::string op_name(const Node& node) {
  return std::string(std::visit([](const auto& op) { return op.name(); }, node.op));
}

std::string describe(const Node& node) {
  bool has_own_body = true;
  std::string text = op_name(node);
  std::visit(
      [&](const auto& op) {
        if constexpr (requires { op.attributes(node); }) text += op.attributes(node);
        has_own_body = !requires { &std::decay_t<decltype(op)>::body; };
      },
      node.op);
  if (!node.body || !has_own_body) return text;
  BodyPrinter printer(*node.body);
  for (const Result& result : node.body->results) {
    text += fmt::format(" {}={}", result.name, printer.formula(result.node));
  }
  return text;
}

std::string to_string(const TensorType& type, const Graph& graph) {
  std::vector<std::string> extents;
  for (const Extent& extent : type.shape) {
    extents.push_back(extent.is_fixed() ? std::to_string(extent.size)
                                        : graph.scalars.at(extent.scalar).name);
  }
  return fmt::format("{}{}{}", fmt::join(extents, " by "), extents.empty() ? "" : " ",
                     type.kind == Kind::Int ? "Int" : "Real");
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (size_t id = 0; id < graph.scalars.size(); ++id) {
    const Scalar& scalar = graph.scalars[id];
    text += fmt::format("${} = {}, from {} to {}\n", id, scalar.name, scalar.min, scalar.max);
  }
  for (NodeId id = 0; id < graph.size(); ++id) text += line_of(graph, id);
  for (const Result& result : graph.results) {
    text += fmt::format("result {} = %{}{}\n", result.name, result.node, to_string(result.storage));
  }
  for (const Update& update : graph.updates) {
    text += fmt::format("update %{} = %{}\n", update.state, update.version);
  }
  return text;
}

}  // namespace logos
