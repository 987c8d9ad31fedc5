#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <stdexcept>

#include "ir/body.h"
#include "ir/formats.h"
#include "ir/graph.h"
#include "ir/ops/defining.h"

namespace logos {
namespace {

/// The variables that a body's result may read.
Variables given_to(const Node& node, const Result& result) {
  using namespace variable;
  if (node.is<op::Attention>()) {
    return only(kRow) | only(kHead) | only(kQuery) | only(kKey) | only(of_axis(3)) |
           (result.name == "score" ? only(kScore) : 0);
  }
  Variables given =
      node.is<op::RowLoop>() && &result == node.body->results.data() ? only(kItem) : 0;
  for (int place = 1; place <= node.type.rank(); ++place) given |= only(of_axis(place));
  return given;
}

void check_body(const Check& check, const Graph& body) {
  verify(body);
  for (const Node& node : body.nodes) {
    check.require(node.is<op::Input, op::Number, op::Map, op::Item, op::Fold, op::RunTime>() &&
                      node.type.items() == 1,
                  "its body is not a function of single numbers");
    if (node.is<op::RunTime>()) check.position(node.as<op::RunTime>().value);
    if (!node.is<op::Item>()) continue;
    const int place = node.as<op::Item>().operand;
    check.require(place == kNone ? check.node.is<op::RowLoop>()
                                 : place < std::ssize(check.node.operands) &&
                                       check.operand(place).rank() == std::ssize(node.operands),
                  "its body reads a tensor that it is not given");
  }
  const std::vector<Variables> read = variables_read(body);
  for (const Result& result : body.results) {
    check.require((read[result.node] & ~given_to(check.node, result)) == 0,
                  "its body reads a variable that it is not given");
  }
}

/// Blocks divide a row, and only a write of rows that are already rounded changes a narrow table.
void check_format(const Check& check) {
  const bool is_derived = check.node.is<op::SetRows, op::Copy>();
  check.require(
      check.node.original == (is_derived ? check.graph[check.node.operands[0]].original : check.id),
      "it has been moved or rewired since it was added");
  const BlockFormat* blocks =
      check.node.is<op::SetRows>() ? nullptr : block_format(format_of(check.graph, check.id));
  check.require(blocks == nullptr || divides(blocks->size, check.type.cols()),
                "its blocks do not divide its width");
  const NodeId table = overwritten_by(check.node);
  if (table == kNone) return;
  const DType format = format_of(check.graph, table);
  check.require(format == DType::F32 || format == DType::I64 ||
                    (check.node.is<op::SetRows>() &&
                     format_of(check.graph, check.node.operands[1]) == format),
                "it would round what it writes");
}

void check_node(const Check& check) {
  const Node& node = check.node;
  for (const Extent& extent : check.type.shape) {
    check.require(extent.size >= 1, "it has no elements");
    if (extent.is_fixed()) continue;
    check.position(extent.actual());
    const Scalar& count = check.graph.scalars[extent.scalar];
    check.require(count.min >= 1 && count.max <= extent.size,
                  "a run-time size can leave its bounds");
  }
  for (const NodeId id : node.operands) {
    check.require(id >= 0 && id < check.id, "an operand does not stand before it");
    check.require(node.is<op::Map, op::Item, op::Fold>() || !check.graph[id].is<op::Number>(),
                  "only a map may read a number");
  }
  for (const NodeId id : node.operands | std::views::take(operands_of_fixed_width(node)))
    check.require(check.graph[id].type.from_end(1).is_fixed(),
                  "an operand's width is a run-time size");
  std::visit([&](const auto& op) { op.verify(check); }, node.op);
  check_format(check);
  if (node.body) check_body(check, *node.body);
}

void require(bool holds, std::string_view fault) {
  if (!holds) throw std::logic_error(fmt::format("bad graph: {}", fault));
}

}  // namespace

void verify(const Graph& graph) {
  for (const Scalar& scalar : graph.scalars) {
    require(scalar.min <= scalar.max, "a scalar has no value within its bounds");
  }
  std::set<std::string_view> state_names;
  for (NodeId id = 0; id < graph.size(); ++id) {
    check_node({graph, id});
    require(!graph[id].is<op::State>() || state_names.insert(graph[id].name).second,
            "two states have the same name");
  }

  const auto exists = [&](NodeId id) { return id >= 0 && id < graph.size(); };
  for (const Result& result : graph.results) require(exists(result.node), "a result is no node");
  std::set<NodeId> updated;
  for (const Update& update : graph.updates) {
    require(exists(update.state) && graph[update.state].is<op::State>() && exists(update.version),
            "an update is not of a state");
    require(updated.insert(update.state).second, "a state is updated twice");
    NodeId version = update.version;
    while (version != kNone && version != update.state) version = previous_version(graph, version);
    require(version == update.state, "an update is not a version of its state");
  }
}

}  // namespace logos
