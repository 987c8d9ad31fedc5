// The leaves of a graph: its sizes, inputs, states, weights and literals.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "driver/printing/printer.h"

namespace logos::printing {
namespace {

/// In all the literals of a program. Past this, it would be too slow to read back, and no use to
/// a reader.
constexpr int64_t kMostItemsSpelled = int64_t{1} << 18;

/// `a batch (2) by n tensor of Real` becomes `a 2 by n tensor of Real`.
std::string without_axis_names(std::string type) {
  for (size_t open = 0; (open = type.find(" (")) != std::string::npos;) {
    type.erase(type.find(')', open), 1);
    const size_t start = type.rfind(' ', open - 1) + 1;
    type.erase(start, open + 2 - start);
  }
  return type;
}

bool is_weight(const Node& node) {
  const auto* constant = std::get_if<op::Constant>(&node.op);
  return constant != nullptr && !constant->weight_name.empty();
}

}  // namespace

std::string Printer::storage_clauses(const Storage& storage, DType format) {
  std::string clauses;
  if (format != DType::F32 && format != DType::I64)
    clauses = fmt::format(" stored as {}", name_of(format));
  if (storage.is_i32) clauses += " stored as i32";
  if (storage.counts_from_zero) clauses += " counting from 0";
  if (storage.row_stride != 0) clauses += fmt::format(" with rows {} apart", storage.row_stride);
  return clauses;
}

void Printer::declare_interface() {
  std::vector<NodeId> inputs;
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const auto* input = std::get_if<op::Input>(&graph_[id].op);
    if (input == nullptr || interface_.spelled_slots.contains(input->slot)) continue;
    inputs.push_back(id);
    ++declarations_left_[graph_[id].name];
  }
  std::ranges::sort(inputs, {}, [&](NodeId id) { return graph_[id].as<op::Input>().slot; });
  for (const Scalar& scalar : graph_.scalars) ++declarations_left_[scalar.name];
  for (const auto& [name, count] : declarations_left_) page_.reserve(name);
  for (const std::string& name : interface_.inputs) page_.reserve(name);
  for (const std::string& name : interface_.plain_tensors) {
    const auto is_spelled_out = [&](const Node& node) { return node.name == name; };
    if (std::ranges::none_of(graph_.nodes, is_spelled_out)) page_.reserve(name);
  }

  if (interface_.checkpoint != nullptr || std::ranges::any_of(graph_.nodes, is_weight)) {
    page_.sentence(R"(Ignore the settings starting with "")", "their values are written out");
    page_.sentence(R"(Ignore the weights starting with "")", "those that no result needs");
  }
  for (const Scalar& scalar : graph_.scalars) {
    scalars_.push_back(
        declare(scalar.name, interface_.sizes.contains(scalar.name)
                                 ? fmt::format("a size up to {}", scalar.max)
                                 : fmt::format("an input from {} to {}", scalar.min, scalar.max)));
  }
  // A caller from Python may give the inputs in the order of their declarations.
  for (const NamedType& each : trace_.names) {
    const auto input =
        std::ranges::find(inputs, each.name, [&](NodeId id) { return graph_[id].name; });
    if (input == inputs.end()) {
      declare_if_unread(each);
    } else {
      declare_input(*input);
      inputs.erase(input);
    }
  }
  for (const NodeId id : inputs) declare_input(id);
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (graph_[id].is<op::State>()) declare_state(id);
  }
}

/// The caller still gives them. A gradient often has no need of the tensor that it is for.
void Printer::declare_if_unread(const NamedType& tensor) {
  const std::string& name = tensor.name;
  const bool says_input = interface_.inputs.contains(name);
  const bool is_plain = interface_.plain_tensors.contains(name) && page_.is_taken(name);
  if ((!says_input && !is_plain) || !declarations_left_.try_emplace(name, 0).second) return;
  std::string phrase = without_axis_names(tensor.type);
  const size_t noun = phrase.rfind(" tensor of ");
  if (noun == std::string::npos) phrase = "a Real input";
  if (noun != std::string::npos && says_input) phrase.insert(noun, " input");
  page_.sentence(fmt::format("Let {} be {}", name, phrase), "no result needs it");
}

/// The caller knows it by `name`. Later sentences know it by the name that this returns.
std::string Printer::declare(const std::string& name, const std::string& phrase) {
  std::string own = Page::is_name(name) ? name : page_.new_name(name);
  page_.sentence(fmt::format("Let {} be {}", own, phrase));
  if (--declarations_left_[name] > 0 || Page::is_keyword(own)) {
    own = page_.new_name(name);
    page_.sentence(fmt::format("Let {} be {}", own, name));
  }
  interface_names_.insert(own);
  return own;
}

void Printer::declare_input(NodeId id) {
  const Node& node = graph_[id];
  const auto& input = node.as<op::Input>();
  const std::string phrase =
      node.type.rank() == 0
          ? "a Real input"
          : fmt::format("a {}{} tensor{}{}", shape(node.type),
                        interface_.says_input ? " input" : "", kind_clause(node.type.kind),
                        storage_clauses(input.storage, input.dtype));
  spellings_[id] = {{declare(node.name, phrase), Binding::Atom, node.type.kind}};
}

void Printer::declare_state(NodeId id) {
  const Node& node = graph_[id];
  const auto& state = node.as<op::State>();
  const std::string name = page_.new_name(node.name);
  const std::string given = text_literal(node.name, node.span);
  std::string phrase = "the state named " + given;
  if (node.type.rank() > 0) {
    phrase = fmt::format("a {} state tensor{}{}{}", shape(node.type), kind_clause(node.type.kind),
                         storage_clauses(state.storage, state.format),
                         name == node.name ? "" : " named " + given);
  }
  if (!state.start.empty() || node.type.rank() == 0) {
    phrase += " starting from " +
              literal(state.start.empty() ? zeros_of(node.type) : state.start, node).text;
  }
  page_.sentence(fmt::format("Let {} be {}", name, phrase));
  interface_names_.insert(name);
  spellings_[id] = {{name, Binding::Atom, node.type.kind}};
}

/// A stack keeps only its first and last names, so its weights are known by where they lie.
std::string Printer::name_of_weight(const Tensor& data, const Span& span) {
  if (weight_at_.empty() && interface_.checkpoint != nullptr) {
    for (const std::string& name : interface_.checkpoint->weight_names()) {
      const std::optional<Tensor> weight = interface_.checkpoint->weight(name);
      if (weight && weight->size() > 0) weight_at_.try_emplace(weight->row_bytes(0), name);
    }
  }
  const auto found = weight_at_.find(data.row_bytes(0));
  if (found == weight_at_.end()) refuse(span, "the names of these stacked weights are not known");
  return text_literal(found->second, span);
}

Words Printer::constant(const Node& node) {
  const auto& constant = node.as<op::Constant>();
  if (!constant.below.empty()) {
    std::vector<std::string> names{name_of_weight(constant.data, node.span)};
    for (const Tensor& part : constant.below) names.push_back(name_of_weight(part, node.span));
    return {fmt::format("the weights [{}] stacked", fmt::join(names, ", "))};
  }
  // A stack of Ints is already one table, and its name is no weight's.
  const bool is_in_checkpoint =
      is_weight(node) &&
      (interface_.checkpoint == nullptr || interface_.checkpoint->weight(constant.weight_name));
  if (!is_in_checkpoint) return literal(constant.data, node);
  const Words weight{"the weight " + text_literal(constant.weight_name, node.span)};
  const TensorType matrix{node.type.kind, constant.data.rows(), constant.data.cols()};
  return reshaped({weight}, matrix, node.type).words;
}

Words Printer::literal(const Tensor& data, const Node& node) {
  const TensorType& type = node.type;
  const bool is_int = type.kind == Kind::Int;
  const auto item = [&](int64_t index) {
    return is_int ? integer(data.int_at(index)) : page_.real(data.real_at(index));
  };
  const auto bits = [&](int64_t index) {
    return is_int ? data.int_at(index) : std::bit_cast<int64_t>(data.real_at(index));
  };
  const double first = data.real_at(0);
  bool is_uniform = true;
  bool counts_up = data.size() > 2 && std::abs(first) < INT32_MAX && first == std::trunc(first);
  for (int64_t index = 1; index < data.size() && (is_uniform || counts_up); ++index) {
    is_uniform &= bits(index) == bits(0);
    counts_up &= data.real_at(index) == first + static_cast<double>(index);
  }
  const TensorType row{type.kind, 1, data.size()};
  Words words;
  if (is_uniform && (data.size() > 1 || type.rank() == 0)) {
    words = filled(type, item(0));
  } else if (counts_up) {
    const auto start = static_cast<int64_t>(first);
    words = reshaped({{fmt::format("the numbers from {} to {}{}", start, start + data.size() - 1,
                                   kind_clause(type.kind))}},
                     row, type)
                .words;
  } else {
    items_spelled_ += data.size();
    if (items_spelled_ > kMostItemsSpelled) {
      refuse(node.span,
             fmt::format("with this tensor's {} items, the program would spell out more than {}; "
                         "make it an input, a weight, or a state with no start",
                         data.size(), kMostItemsSpelled));
    }
    std::vector<std::string> lists;
    for (int64_t index = 0; index < data.size(); ++index) lists.push_back(item(index).text);
    for (int place = 1; place <= type.rank(); ++place) {
      const int64_t length = type.from_end(place).size;
      std::vector<std::string> outer;
      for (auto start = lists.begin(); start != lists.end(); start += length)
        outer.push_back(fmt::format("[{}]", fmt::join(start, start + length, ", ")));
      lists = std::move(outer);
    }
    words = {fmt::format("the tensor {}{}", lists[0], kind_clause(type.kind))};
    if (type.rank() == 1) words = reshaped({words}, row, type).words;
  }
  const auto* input = std::get_if<op::Input>(&node.op);
  if (input != nullptr && !is_int && input->dtype != DType::F32)
    words = {fmt::format("{} rounded to {}", words.atom(), name_of(input->dtype))};
  return words;
}

}  // namespace logos::printing
