#include "driver/printing/printer.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/indices.h"

namespace logos::printing {
namespace {

/// A longer phrase gets a sentence of its own.
constexpr size_t kLongestInline = 72;

/// Whether the front end takes the Ints as they are: it checks those that are given, and knows the
/// bounds of a ranking, a draw and a clamp.
bool needs_no_clamp(const Graph& graph, NodeId id, int64_t count) {
  while (is_view(graph[id], op::View::Form::Reshape) && graph[id].type.rank() > 0)
    id = graph[id].operands[0];
  const Node& node = graph[id];
  if (node.is<op::Input, op::Constant>()) return true;
  const auto is_bound = [&](const Node& each) {
    const auto* map = std::get_if<op::Map>(&each.op);
    return map != nullptr && (map->function == Pointwise::Min || map->function == Pointwise::Max) &&
           graph[each.operands[1]].is<op::Number>();
  };
  const bool is_clamp = is_bound(node) && is_bound(graph[node.operands[0]]) &&
                        op_name(node) != op_name(graph[node.operands[0]]);
  return (is_clamp || node.is<op::TopK, op::Sample>()) &&
         interval_of(graph, id).is_within(1, count);
}

}  // namespace

Printer::Printer(const Trace& trace, Interface interface)
    : trace_(trace),
      graph_(trace.graph),
      interface_(std::move(interface)),
      spellings_(graph_.size()),
      uses_(graph_.size()),
      last_reader_(graph_.size(), kNone) {
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (graph_[id].is_second_result()) continue;
    for (const NodeId operand : graph_[id].operands) {
      ++uses_[operand];
      last_reader_[operand] = id;
    }
  }
  for (const Result& result : graph_.results) {
    last_reader_[result.node] = graph_.size();
    wanted_.try_emplace(result.node, result.name);
  }
  for (const Update& update : graph_.updates) {
    for (NodeId id = update.version; id != update.state; id = previous_version(graph_, id))
      state_versions_.insert(id);
  }
}

std::string Printer::program() && {
  declare_interface();
  page_.blank_line();
  for (NodeId id = 0; id < graph_.size(); ++id) print(id);
  print_outputs();
  return page_.text();
}

void Printer::print(NodeId id) {
  const Node& node = graph_[id];
  if (!spellings_[id].words.text.empty() || node.is<op::Number>()) return;
  // Most leaves are spelled out by their first reader, since some readers have no need of them.
  if (node.is<op::Constant, op::Input>()) return;
  if (node.is<op::SetRows>()) return print_write(id);
  if (node.is_recurrent()) return print_recurrence(id);
  give(id, spelling(id));
}

void Printer::give(NodeId id, Spelling spelling) {
  const Node& node = graph_[id];
  spelling.words.kind = node.type.kind;
  spellings_[id] = std::move(spelling);
  const bool can_wait = uses_[id] == 1 && node.name.empty() && !wanted_.contains(id) &&
                        spellings_[id].words.text.size() <= kLongestInline &&
                        !node.is<op::Attention>() && !node.is_recurrent();
  waiting_.insert(id);
  if (!can_wait) let(id);
}

std::string Printer::name_for(NodeId id) {
  const Node& node = graph_[id];
  if (!node.name.empty()) return page_.new_name(node.name);
  if (const auto result = wanted_.find(id); result != wanted_.end())
    return page_.new_name(result->second);
  return page_.new_name(fmt::format("{}_{}", op_name(node), id));
}

void Printer::let(NodeId id) {
  if (waiting_.erase(id) == 0) return;
  const TensorType& type = graph_[id].type;
  const std::string name = name_for(id);
  const std::string& phrase = spellings_[id].words.text;
  const bool says_shape = phrase.starts_with("a " + shape(type)) || phrase.ends_with(shape(type));
  page_.sentence(fmt::format("Let {} be {}", name, phrase), says_shape ? "" : shape(type));
  spellings_[id] = {{name, Binding::Atom, type.kind}};
}

void Printer::spell_out_leaf(NodeId id) {
  const Node& node = graph_[id];
  if (!spellings_[id].words.text.empty()) return;
  give(id, {node.is<op::Input>() ? literal(trace_.bindings.inputs[node.as<op::Input>().slot], node)
                                 : constant(node)});
}

Words Printer::take(NodeId id) {
  spell_out_leaf(id);
  waiting_.erase(id);
  return spellings_[id].words;
}

std::string Printer::named(NodeId id) {
  spell_out_leaf(id);
  let(id);
  return spellings_[id].words.text;
}

Words Printer::operand_of_kind(const Node& node) {
  const Words first = take(node.operands[0]);
  const bool meets_reals =
      node.operands.size() > 1 && graph_[node.operands[1]].type.kind == Kind::Real;
  return node.type.kind == Kind::Real && !meets_reals ? as_real(first) : first;
}

std::string Printer::indices(NodeId id, int64_t count) {
  if (needs_no_clamp(graph_, id, count)) return atom(id);
  return fmt::format("({} clamped between 1 and {})", atom(id), count);
}

bool Printer::is_read_after(NodeId value, NodeId writer) const {
  return last_reader_[value] > writer || std::ranges::count(graph_[writer].operands, value) > 1;
}

void Printer::name_what_waits() {
  while (!waiting_.empty()) let(*waiting_.begin());
}

/// A variable that holds `table` and that the sentence of `writer` may change, to hold `version`.
std::string Printer::changeable(NodeId table, NodeId writer, NodeId version) {
  const bool is_state = state_versions_.contains(version);
  const std::string name = named(table);
  if (!is_state && (is_read_after(table, writer) || interface_names_.contains(name))) {
    const std::string copy = name_for(version);
    page_.sentence(fmt::format("Let {} be {}", copy, name));
    return copy;
  }
  // A phrase that waits may mean the variable's old value.
  name_what_waits();
  if (is_read_after(table, writer)) {
    spellings_[table].words.text = page_.new_name(name + "_before");
    page_.sentence(fmt::format("Let {} be {}", spellings_[table].words.text, name));
  }
  return name;
}

/// A run-time size cannot be joined with another axis, so it is first filled to its bound.
Words Printer::as_matrix(NodeId id, int filling) {
  const TensorType& type = graph_[id].type;
  if (type.rank() <= 2) return take(id);
  const TensorType matrix{type.kind, type.rows(), type.cols()};
  if (type.has_fixed_rows()) return reshaped({take(id)}, type, matrix).words;
  TensorType most = type;
  for (Extent& extent : most.shape) extent = {extent.size};
  const std::string name = named(id);
  const std::string place = index_names(type.rank());
  const Words whole = filled(most, {fmt::format("({} padded with {})[{}]", name, filling, place)});
  return reshaped({whole}, most, matrix).words;
}

void Printer::print_write(NodeId id) {
  const Node& node = graph_[id];
  const auto& write = node.as<op::SetRows>();
  const TensorType& type = graph_[node.operands[1]].type;
  const NodeId numbers = scattered_rows_of(node);
  const TensorType matrix{node.type.kind, node.type.rows(), node.type.cols()};
  const bool is_whole = numbers == kNone && !write.wraps && write.first_row == Position{} &&
                        type == node.type && state_versions_.contains(id);
  if (type.rank() > 2 && !type.has_fixed_rows() && !write.adds)
    refuse(node.span, "it writes a stack of rows whose count is given at run time");
  const Words rows = is_whole ? take(node.operands[1]) : as_matrix(node.operands[1], 0);
  std::string place = "from " + position(write.first_row);
  if (numbers != kNone && graph_[numbers].type.rank() <= 2) {
    place = indices(numbers, node.type.rows());
  } else if (numbers != kNone) {
    place = fmt::format("({} clamped between 1 and {})", as_matrix(numbers, 1).atom(),
                        node.type.rows());
  }
  const std::string table = changeable(node.operands[0], id, id);
  spellings_[id] = {{table, Binding::Atom, node.type.kind}};
  if (is_whole) return page_.sentence(fmt::format("Set {} to {}", table, rows.text));

  // Only a matrix has rows to write.
  const std::string target = node.type.rank() == 2 ? table : page_.new_name(table + "_rows");
  if (target != table) {
    page_.sentence(fmt::format("Let {} be {}", target,
                               reshaped(spellings_[id], node.type, matrix).words.text));
  }
  const std::string_view ring = write.wraps ? "the ring " : "";
  page_.sentence(write.adds
                     ? fmt::format("Increase rows {} of {} by {}", place, target, rows.text)
                     : fmt::format("Set rows {} of {}{} to {}", place, ring, target, rows.text));
  if (target == table) return;
  const Words back = reshaped({{target, Binding::Atom}}, matrix, node.type).words;
  if (state_versions_.contains(id))
    return page_.sentence(fmt::format("Set {} to {}", table, back.text));
  give(id, {back});
}

void Printer::print_recurrence(NodeId id) {
  const Node& node = graph_[id];
  if (sequences_of(node) != kNone) refuse(node.span, "no phrase keeps a state for each sequence");
  const NodeId first = node.operands.back();
  const NodeId after = second_result_of(graph_, id);
  const TensorType& stack = graph_[first].type;
  if (!node.is<op::RowLoop>() || !node.as<op::RowLoop>().keeps_states) {
    const std::string state = changeable(first, id, after);
    give(id, {{recurrence(id, state)}});
    spellings_[after] = {{state, Binding::Atom}};
    return;
  }
  // The phrase takes the stack of states with three axes.
  const TensorType states =
      TensorType::of(Kind::Real, {{node.type.rows() + 1}, {node.type.cols()}, {stack.cols()}});
  const std::string state = page_.new_name("States");
  take(first);
  page_.sentence(
      fmt::format("Let {} be {}", state, reshaped(spellings_[first], stack, states).words.text),
      shape(states));
  give(id, {{recurrence(id, state)}});
  const Spelling last = reshaped({{state, Binding::Atom}}, states, stack);
  if (state_versions_.contains(after)) {
    spellings_[after] = {{changeable(first, id, after), Binding::Atom}};
    return page_.sentence(
        fmt::format("Set {} to {}", spellings_[after].words.text, last.words.text));
  }
  give(after, last);
}

void Printer::print_outputs() {
  std::vector<std::string> sentences;
  for (const Result& result : graph_.results) {
    const Node& node = graph_[result.node];
    const std::string name = named(result.node);
    sentences.push_back(
        fmt::format("Output {}{}{}", name,
                    name == result.name ? "" : " as " + text_literal(result.name, node.span),
                    storage_clauses(result.storage, DType::F32)));
  }
  if (!sentences.empty()) page_.blank_line();
  for (const std::string& sentence : sentences) page_.sentence(sentence);
}

}  // namespace logos::printing
