#include "driver/printing/body_printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "driver/printing/tidy_body.h"

namespace logos::printing {
namespace {

using enum Pointwise;
using Bounds = BodyPrinter::Bounds;

/// A formula of more steps than this becomes a function of several sentences.
constexpr int64_t kMostInlineSteps = 32;
constexpr int64_t kMostSentenceSteps = 24;
constexpr int64_t kMostRepeatedSteps = 4;

}  // namespace

Words position_words(const Position& position, const std::vector<std::string>& scalars) {
  if (position.scalar == kNone) return integer(position.offset);
  Words words{scalars[position.scalar], Binding::Atom, Kind::Int};
  const auto append = [&](std::string_view symbol, const std::string& operand, Binding binding) {
    words.text += fmt::format(" {} {}", symbol, operand);
    words.binding = binding;
  };
  for (const ScalarId other : position.others) append("*", scalars[other], Binding::Product);
  if (position.factor != 1) append("*", std::to_string(position.factor), Binding::Product);
  if (position.offset != 0) {
    append(position.offset > 0 ? "+" : "-", std::to_string(std::abs(position.offset)),
           Binding::Sum);
  }
  return words;
}

BodyPrinter::BodyPrinter(Page& page, const Graph& outer, const std::vector<std::string>& scalars,
                         const Graph& body, std::map<int, Table> tables, std::string stem)
    : page_(page),
      outer_(outer),
      scalars_(scalars),
      body_(tidied(body)),
      read_(variables_read(body_)),
      tables_(std::move(tables)),
      stem_(std::move(stem)) {}

bool BodyPrinter::is_free(const std::string& name) const {
  return !page_.is_taken(name) && std::ranges::none_of(variables_, [&](const auto& each) {
    return each.second.name == name;
  });
}

std::string BodyPrinter::free_index() const {
  for (const char letter : std::string_view("ijklmnpuvw")) {
    if (is_free({letter})) return {letter};
  }
  return "i";
}

std::string BodyPrinter::bind(int slot, const std::string& wanted, const Bounds& bounds) {
  std::string name = wanted;
  for (int suffix = 2; !is_free(name); ++suffix) name = wanted + std::to_string(suffix);
  variables_[slot] = {name, bounds};
  bounds_.clear();
  return name;
}

std::string BodyPrinter::bind_axis(int slot, const std::string& wanted, const Extent& extent) {
  return bind(slot, wanted,
              {Interval::of(1, extent.size),
               extent.is_fixed() ? std::nullopt : std::optional(extent.actual())});
}

Bounds BodyPrinter::bounds_of(NodeId id) const {
  if (const auto known = bounds_.find(id); known != bounds_.end()) return known->second;
  const Node& node = body_[id];
  if (const auto value = literal_of(node)) return {Interval::of(*value, *value)};
  if (node.type.kind == Kind::Real || node.is<op::Item, op::Fold>()) return {};
  if (node.is<op::Input>()) return variables_.at(slot_of(node)).bounds;
  if (node.is<op::RunTime>()) {
    const Position& value = node.as<op::RunTime>().value;
    if (value.factor != 1 || !value.others.empty()) return {};
    const Scalar& scalar = outer_.scalars[value.scalar];
    return {Interval::of(scalar.min + value.offset, scalar.max + value.offset), value};
  }
  std::vector<Bounds> operands;
  for (const NodeId operand : node.operands) operands.push_back(bounds_of(operand));
  return bounds_[id] = frontend::bounds_of_map(node.as<op::Map>().function, operands);
}

int64_t BodyPrinter::steps_in(NodeId id, std::map<NodeId, int64_t>& known) const {
  if (named_.contains(id) || body_[id].operands.empty()) return 0;
  if (const auto found = known.find(id); found != known.end()) return found->second;
  int64_t steps = 1;
  for (const NodeId operand : body_[id].operands) steps += steps_in(operand, known);
  return known[id] = std::min<int64_t>(steps, INT32_MAX);
}

std::vector<NodeId> BodyPrinter::steps_to_name(NodeId root) const {
  Variables bound = 0;
  for (const auto& [slot, variable] : variables_) bound |= only(slot);
  std::vector<int> uses(root + 1);
  uses[root] = 1;
  for (NodeId id = root; id >= 0; --id) {
    if (uses[id] == 0 || named_.contains(id)) continue;
    for (const NodeId operand : body_[id].operands) ++uses[operand];
  }
  std::vector<NodeId> chosen;
  std::map<NodeId, int64_t> known;
  for (NodeId id = 0; id < root; ++id) {
    if (uses[id] == 0 || (read_[id] & ~bound) != 0) continue;
    if (steps_in(id, known) <= (uses[id] > 1 ? kMostRepeatedSteps : kMostSentenceSteps)) continue;
    chosen.push_back(id);
    known[id] = 0;
  }
  return chosen;
}

std::vector<std::string> BodyPrinter::names_read_by(const std::vector<std::string>& sentences,
                                                    const std::vector<NodeId>& own) const {
  std::set<std::string> words;
  for (const std::string& sentence : sentences) {
    for (size_t start = 0; start < sentence.size();) {
      const size_t end = std::min(sentence.find_first_of(" ,()[]-", start), sentence.size());
      words.insert(sentence.substr(start, end - start));
      start = end + 1;
    }
  }
  std::vector<std::string> names;
  const auto take = [&](const std::string& name) {
    if (words.erase(name) != 0) names.push_back(name);
  };
  for (const auto& [slot, variable] : variables_) take(variable.name);
  for (const auto& [operand, table] : tables_) take(table.name);
  for (const auto& [id, name] : named_) {
    if (std::ranges::count(own, id) == 0) take(name);
  }
  std::ranges::for_each(scalars_, take);
  std::ranges::for_each(constants_, take);
  return names;
}

Words BodyPrinter::scope(NodeId root) {
  std::map<NodeId, int64_t> known;
  if (steps_in(root, known) <= kMostInlineSteps) return step(root);
  const std::vector<NodeId> steps = steps_to_name(root);
  if (steps.empty()) return step(root);

  std::vector<std::string> sentences;
  for (const NodeId id : steps) {
    const Words words = step(id);
    named_[id] = page_.new_name("step");
    sentences.push_back(fmt::format("Let {} be {}", named_[id], words.text));
  }
  sentences.push_back("Return " + step(root).text);
  const std::vector<std::string> names = names_read_by(sentences, steps);
  for (const NodeId id : steps) named_.erase(id);
  const std::string function = page_.new_name(stem_ + "_term");
  page_.define(names.empty()
                   ? function
                   : fmt::format("{} ({}: Numbers)", function, fmt::join(names, ": Numbers, ")),
               sentences);
  return {fmt::format("{}({})", function, fmt::join(names, ", ")), Binding::Atom,
          body_[root].type.kind};
}

Words BodyPrinter::step(NodeId id) {
  const Node& node = body_[id];
  const Kind kind = node.type.kind;
  if (const auto name = named_.find(id); name != named_.end())
    return {name->second, Binding::Atom, kind};
  if (node.is<op::Input>()) return {variables_.at(slot_of(node)).name, Binding::Atom, kind};
  if (node.is<op::RunTime>()) return position_words(node.as<op::RunTime>().value, scalars_);
  if (node.is<op::Item>()) return item(node);
  if (node.is<op::Fold>()) return fold(id);
  if (node.is<op::Map>()) return map(node);
  if (kind == Kind::Int) return integer(node.as<op::Number>().integer);
  const double value = node.as<op::Number>().real;
  if (!std::isfinite(value)) constants_.insert(page_.real(std::abs(value)).text);
  return page_.real(value);
}

Words BodyPrinter::item(const Node& node) {
  const auto& item = node.as<op::Item>();
  const Table& table = tables_.at(item.operand);
  const Kind kind = table.type.kind;
  if (node.operands.empty()) return {table.name, Binding::Atom, kind};
  std::vector<std::string> indices;
  bool is_inside = true;
  for (const NodeId index : node.operands) {
    is_inside &= bounds_of(index).is_inside(table.type.shape[indices.size()]);
    indices.push_back(step(index).at(Binding::Choice));
  }
  std::string source = table.name;
  if (!is_inside) {
    // A read that the graph knows to be inside needs padding too, if the front end cannot prove it.
    const double outside = item.checked != 0 ? item.outside : 0;
    if (!std::isfinite(outside)) constants_.insert(page_.real(std::abs(outside)).text);
    const Words value =
        kind == Kind::Int ? integer(static_cast<int64_t>(outside)) : page_.real(outside);
    source = fmt::format("({} padded with {})", source, value.at(Binding::Sign));
  }
  // With one known index, `X[i]` would look at the item while the program is compiled.
  if (indices.size() == 1 && read_[node.operands[0]] == 0)
    return {fmt::format("the item at ({}) of {}", indices[0], source), Binding::Phrase, kind};
  return {fmt::format("{}[{}]", source, fmt::join(indices, ", ")), Binding::Atom, kind};
}

Words BodyPrinter::fold(NodeId id) {
  const Kind kind = body_[id].type.kind;
  const op::Reduction reduction = body_[id].as<op::Fold>().reduction;
  const std::map<int, Variable> outer = variables_;
  std::vector<std::string> ranges;
  for (; body_[id].is<op::Fold>() && body_[id].as<op::Fold>().reduction == reduction &&
         body_[id].type.kind == kind && !named_.contains(id);
       id = body_[id].operands[2]) {
    const NodeId first = body_[id].operands[0];
    const NodeId last = body_[id].operands[1];
    const std::string ends = fmt::format("from {} to {}", step(first).atom(), step(last).atom());
    const Bounds bounds = frontend::bounds_between(bounds_of(first), bounds_of(last));
    ranges.push_back(bind(body_[id].as<op::Fold>().slot, free_index(), bounds) + ' ' + ends);
  }
  const Words term = kind == Kind::Real ? as_real(scope(id)) : scope(id);
  variables_ = outer;
  bounds_.clear();
  return {fmt::format("the {} over {} of {}", reduction == op::Reduction::Sum ? "sum" : "largest",
                      fmt::join(ranges, ", "), term.at(Binding::Sum)),
          Binding::Phrase, kind};
}

Words BodyPrinter::map(const Node& node) {
  const Pointwise function = node.as<op::Map>().function;
  std::vector<Words> operands;
  for (const NodeId operand : node.operands) {
    const std::optional<int64_t> whole = literal_of(body_[operand]);
    operands.push_back(whole && node.type.kind == Kind::Real
                           ? page_.real(static_cast<double>(*whole))
                           : step(operand));
  }
  if (function == Modulo && bounds_of(node.operands[0]).interval.low >= 0) {
    return {fmt::format("{} % {}", operands[0].at(Binding::Product), operands[1].text),
            Binding::Product, Kind::Int};
  }
  return page_.pointwise(function, node.type.kind, std::move(operands));
}

}  // namespace logos::printing
