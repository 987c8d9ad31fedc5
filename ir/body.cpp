#include "ir/body.h"

#include <algorithm>

namespace logos {

NodeId result_named(const Graph* body, std::string_view name) {
  if (body == nullptr) return kNone;
  const auto result = std::ranges::find(body->results, name, &Result::name);
  return result == body->results.end() ? kNone : result->node;
}

int slot_of(const Node& node) { return node.is<op::Input>() ? node.as<op::Input>().slot : kNone; }

std::optional<int64_t> literal_of(const Node& node) {
  if (!node.is<op::Number>() || node.type.kind != Kind::Int) return std::nullopt;
  return node.as<op::Number>().integer;
}

bool has_fold(const Graph& body) { return std::ranges::any_of(body.nodes, &Node::is<op::Fold>); }

std::optional<int64_t> term_count(const Graph& body, NodeId fold) {
  const std::optional<int64_t> first = literal_of(body[body[fold].operands[0]]);
  const std::optional<int64_t> last = literal_of(body[body[fold].operands[1]]);
  return first && last ? std::optional(*last - *first + 1) : std::nullopt;
}

std::vector<Variables> variables_read(const Graph& body) {
  std::vector<Variables> read;
  for (const Node& node : body.nodes) {
    Variables all = node.is<op::Input>() ? only(node.as<op::Input>().slot) : 0;
    for (const NodeId operand : node.operands) all |= read[operand];
    if (node.is<op::Fold>()) all &= ~only(node.as<op::Fold>().slot);
    read.push_back(all);
  }
  return read;
}

NodeId BodyBuilder::variable(int slot) {
  const bool is_real = slot == variable::kScore;
  return body_.add(
      {op::Input{slot, is_real ? DType::F32 : DType::I64}, {}, {is_real ? Kind::Real : Kind::Int}});
}

NodeId BodyBuilder::integer(int64_t value) {
  return body_.add({op::Number{static_cast<double>(value), value}, {}, {Kind::Int}});
}

NodeId BodyBuilder::run_time(const Position& value) {
  if (value.scalar == kNone) return integer(value.offset);
  return body_.add({op::RunTime{value}, {}, {Kind::Int}});
}

NodeId BodyBuilder::item(const op::Item& item, Kind kind, std::vector<NodeId> indices) {
  return body_.add({item, std::move(indices), {kind}});
}

NodeId BodyBuilder::map(Pointwise function, const std::vector<NodeId>& operands) {
  const bool is_int = info(function).keeps_int && std::ranges::all_of(operands, [&](NodeId id) {
                        return body_[id].type.kind == Kind::Int;
                      });
  return body_.add({op::Map{function}, operands, {is_int ? Kind::Int : Kind::Real}});
}

NodeId BodyBuilder::fold(const op::Fold& fold, Kind kind, const Extent& extent, NodeId term) {
  return body_.add({fold, {integer(1), run_time(extent.actual()), term}, {kind}});
}

std::shared_ptr<const Graph> BodyBuilder::finish(NodeId item) {
  body_.results = {{"item", item}};
  return std::make_shared<const Graph>(std::move(body_));
}

}  // namespace logos
