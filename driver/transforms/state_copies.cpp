#include "driver/transforms/state_copies.h"

#include <algorithm>

namespace logos {
namespace {

// A copy's scalars. Each place has all of a state's rows, so a place starts at `kPlace` times that.
enum CopyScalar : ScalarId { kPlace, kTokens, kFirstToken, kFirstTokenInBatch };

Node in_batch(Node state) {
  state.name += " of the batch";
  std::get<op::State>(state.op).start = {};  // A place is filled before it is read.
  return state;
}

bool is_written_at_the_position(const Node& write) {
  const auto* set = std::get_if<op::SetRows>(&write.op);
  if (set == nullptr || set->adds) return false;
  return scattered_rows_of(write) != kNone ||
         (set->first_row.scalar != kNone && set->first_row.offset == -1);
}

/// Whether only causal attention reads this version of a state, and those after it.
bool is_cache(const Graph& graph, const std::vector<std::vector<NodeId>>& readers, NodeId id) {
  return std::ranges::all_of(readers[id], [&](NodeId reader) {
    const Node& node = graph[reader];
    if (const auto* attention = std::get_if<op::Attention>(&node.op)) {
      return !graph[id].is<op::State>() && !attention->sees_all_keys && node.operands[0] != id;
    }
    const bool passes_it_on = is_written_at_the_position(node) || node.is<op::Quantize>() ||
                              is_view(node, op::View::Form::Slice);
    return passes_it_on && node.operands[0] == id && is_cache(graph, readers, reader);
  });
}

/// Rounding what is already in the table's format changes nothing.
void write_rows(Graph& graph, NodeId table, const Position& first_row, NodeId rows) {
  const Node state = graph[table];
  if (const DType format = format_of(graph, table); format != format_of(graph, rows)) {
    rows = graph.add({op::Quantize{format}, {rows}, graph[rows].type, state.span});
  }
  graph.updates.push_back(
      {table, graph.add({op::SetRows{first_row}, {table, rows}, state.type, state.span})});
}

}  // namespace

StateLayout::StateLayout(const Graph& one_row, int64_t context, int64_t places)
    : context_(context), places_(places), longest_rewindable_(context) {
  const std::vector<std::vector<NodeId>> readers = readers_of(one_row);
  for (NodeId id = 0; id < one_row.size(); ++id) {
    if (!one_row[id].is<op::State>()) continue;
    const Part& part = parts_.emplace_back(one_row[id], is_cache(one_row, readers, id));
    // A window's cache overwrites its oldest rows once it is full.
    longest_rewindable_ = std::min(longest_rewindable_, part.is_cache ? part.state.type.rows() : 0);
  }
}

bool StateLayout::has_a_row_for_each_token(const Part& part) const {
  return part.is_cache && part.state.type.rows() == context_;
}

std::vector<int64_t> StateLayout::scalars_for(const CopyRange& range) const {
  return {range.place, range.tokens, range.first_token, range.place * context_ + range.first_token};
}

Trace StateLayout::copying(bool is_saving) const {
  Trace trace;
  Graph& graph = trace.graph;
  graph.scalars = {{"place", 0, places_ - 1},
                   {"tokens", 1, context_},
                   {"first token", 0, context_ - 1},
                   {"first token in the batch", 0, places_ * context_ - 1}};
  trace.bindings.scalars = scalars_for({0, 0, 1});
  for (const Part& part : parts_) {
    TensorType copied = part.state.type;
    Node all = in_batch(part.state);
    all.type.shape[0].size *= places_;
    NodeId from = graph.add(part.state);
    NodeId to = graph.add(std::move(all));
    Position from_row;
    Position to_row{.scalar = kPlace, .factor = copied.rows()};
    if (has_a_row_for_each_token(part)) {
      copied.shape[0].scalar = kTokens;
      from_row = {.scalar = kFirstToken};
      to_row = {.scalar = kFirstTokenInBatch};
    }
    if (!is_saving) {
      std::swap(from, to);
      std::swap(from_row, to_row);
    }
    write_rows(graph, to, to_row,
               graph.add({rows_from(from_row), {from}, copied, part.state.span}));
  }
  return trace;
}

Trace StateLayout::forgetting() const {
  Trace trace;
  Graph& graph = trace.graph;
  for (const auto& [state, is_cache] : parts_) {
    if (is_cache) continue;
    Tensor start = state.as<op::State>().start;
    if (start.empty()) start = zeros_of(state.type, {});
    const NodeId table = graph.add(state);
    write_rows(graph, table, {},
               graph.add({op::Constant{std::move(start)}, {}, state.type, state.span}));
  }
  return trace;
}

void name_states_apart(Graph& batch) {
  for (Node& node : batch.nodes) {
    if (node.is<op::State>()) node = in_batch(std::move(node));
  }
}

}  // namespace logos
